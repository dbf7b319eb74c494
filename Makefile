PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A test process runs on each core, so further threads would only compete.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

# The tests start many processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-recovery lint docs

run: $(VENV)/installed
	@$(BIN)/bench run --all

test: $(VENV)/installed-dev
	$(PYTEST)

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

test-recovery: $(VENV)/installed-dev
	$(PYTEST) -m recovery

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

docs: $(VENV)/installed-dev
	$(BIN)/python docs/generate.py
	$(BIN)/python tests/measures/test_versions.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e '.[dev,peers]'
	touch $@ $(VENV)/installed
