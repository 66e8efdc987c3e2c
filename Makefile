# Each target sets up what it needs, in .venv.
PYTHON ?= python3.14
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.product
	$(BIN)/mediastinode demo --out demo-output

test: $(VENV)/.development
	$(BIN)/pytest

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[train,cluster,dev]'
	touch $@
