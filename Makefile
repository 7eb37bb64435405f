PYTHON ?= python3
BIN := .venv/bin
GPUS = $(shell $(BIN)/python -c "import torch; print(torch.cuda.device_count())")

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
	$(BIN)/python -m pytest -m "not slow"

test-all: setup
	$(BIN)/python -m pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
