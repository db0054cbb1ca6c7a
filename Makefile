PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --disable-pip-version-check --quiet --constraint constraints.txt --editable

.PHONY: demo check test test-fast test-slow lint install

demo: install
	@$(BIN)/workup run --example interview

check: .venv/.dev
	$(MAKE) --jobs 2 lint test-fast

test-fast: .venv/.dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --quiet tests/workup -m 'not integration and not slow'

test: .venv/.dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m 'not slow'

test-slow: .venv/.dev
	$(BIN)/pytest -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.all

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Workup needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.all: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Workup and its libraries into .venv. This takes a few minutes, once."
	$(INSTALL) '.[all]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Workup and its test tools into .venv. This takes a few minutes, once."
	$(INSTALL) '.[all,dev]' --no-compile
	@touch .venv/.all $@
