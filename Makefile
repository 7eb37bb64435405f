PYTHON ?= python3
BIN := .venv/bin
GPUS = $(shell $(BIN)/python -c "import torch; print(torch.cuda.device_count())")
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup

.PHONY: setup demo test test-all test-gpu picture lint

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

# REFERENCES=DIR compares with the authors' checkouts, at DIR/crestereo and so on.
test-gpu: setup
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no GPU')"
	$(BIN)/python -m pytest -m "gpu and not slow"
	for method in crestereo zoedepth moge birefnet mvsplat; do \
		$(BIN)/python -m bench $$method --rows bf16 --rounds 2 --json out/bench/$$method.json \
			$(if $(REFERENCES),--reference $(REFERENCES)/$$method) || exit 1; \
	done

# The README's picture, from the five quick starts.
picture: setup
	for script in train_*.py; do $(BIN)/python $$script || exit 1; done
	$(BIN)/python docs/picture.py runs docs/outputs.png

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
