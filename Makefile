PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests share one kernel cache, so that only the first run after a change to the kernels compiles.
PYTEST := STRIDEWISE_CACHE_DIR=$(CURDIR)/.cache/kernels $(BIN)/python -m pytest -q -n auto --maxprocesses 8

.PHONY: demo test test-extras lint bench clean

demo: $(VENV)/.core
	$(BIN)/stridewise demo

test: $(VENV)/.dev
	$(PYTEST) --ignore tests/extras

test-extras: $(VENV)/.extras
	$(PYTEST) tests/extras

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.peers
	$(BIN)/stridewise-bench

clean:
	rm -rf $(VENV) .cache dist

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@

$(VENV)/.peers: $(VENV)/.core
	$(BIN)/python -m pip install -q torch==2.13.0 -e '.[bench]'
	touch $@

$(VENV)/.extras: $(VENV)/.dev $(VENV)/.peers
	$(BIN)/python -m pip install -q -e '.[cuda-compiler]'
	touch $@
