PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests share one kernel cache, so that only the first run after a change to the kernels compiles.
PYTEST := STRIDEWISE_CACHE_DIR=$(CURDIR)/.cache/kernels $(BIN)/python -m pytest -q -n auto --maxprocesses 8

.PHONY: demo test test-extras test-other-numpy lint bench lab clean

demo: $(VENV)/.core
	$(BIN)/stridewise demo

test: $(VENV)/.dev
	$(PYTEST) --ignore tests/extras

test-extras: $(VENV)/.extras
	$(PYTEST) tests/extras
	$(PYTEST) --ignore tests/extras --device emulator
	$(PYTEST) --ignore tests/extras --device emulator --reversed
	$(MAKE) --no-print-directory test-other-numpy

# numba-cuda needs a mend on NumPy 2.5, which needs Python 3.12. So the GPU compiler is checked in a second
# environment, with whichever of NumPy 2.4 and 2.5 the first one lacks.
OTHER := $(VENV)/other-numpy
OTHER_NUMPY = $(shell $(BIN)/python -c 'import numpy; print(2.4 if numpy.__version__[:3] == "2.5" else 2.5)')
NEWER_PYTHON ?= $(shell for python in $(PYTHON) python3.12 python3.13 python3.14 \
	$$(pyenv root 2>/dev/null)/versions/3.1[2-4]*/bin/python $$(uv python find '>=3.12' 2>/dev/null); do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$python && break; done)

test-other-numpy: $(VENV)/.extras
	@if [ -z '$(NEWER_PYTHON)' ]; then \
		echo '*** SKIPPED: the cubin checks on NumPy 2.5. Install Python 3.12+, or set NEWER_PYTHON. ***'; \
	else \
		$(MAKE) --no-print-directory $(OTHER)/.ready && \
		$(subst $(BIN),$(OTHER)/bin,$(PYTEST)) tests/extras/test_cubins.py tests/extras/test_ptx.py; \
	fi

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.peers
	$(BIN)/stridewise-bench

lab: $(VENV)/.notebooks
	$(BIN)/jupyter lab notebooks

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

$(VENV)/.notebooks: $(VENV)/.core
	$(BIN)/python -m pip install -q -e '.[notebooks]'
	touch $@

$(VENV)/.extras: $(VENV)/.dev $(VENV)/.peers $(VENV)/.notebooks
	$(BIN)/python -m pip install -q -e '.[cuda,clients,hub]'
	touch $@

$(OTHER)/.ready: pyproject.toml
	$(NEWER_PYTHON) -m venv $(OTHER)
	$(OTHER)/bin/python -m pip install -q -e '.[ptx]' 'numpy==$(OTHER_NUMPY).*' pytest pytest-xdist hypothesis
	touch $@
