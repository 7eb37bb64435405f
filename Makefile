PYTHON ?= python3
BIN := .venv/bin
GPUS = $(shell $(BIN)/python -c "import torch; print(torch.cuda.device_count())")
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup

.PHONY: setup demo test test-all lint

setup: .venv/ready

.venv/ready: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# On every GPU, or else on two CPU processes.
demo: setup
	$(BIN)/torchrun --nproc_per_node=$(patsubst 0,2,$(GPUS)) train_crestereo.py log_dir=runs/demo

test: setup
	$(PYTEST) -m "not slow"

test-all: setup
	$(PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
