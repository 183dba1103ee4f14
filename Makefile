VENV := .venv
BIN := $(VENV)/bin
GPU := $(if $(shell command -v nvidia-smi),--editable ".[cuda]")
VERSION := $(shell cat .python-version)
SUITABLE := import sys; sys.exit(not sys.version.startswith("$(VERSION)."))

ifneq ($(shell command -v uv),)
CREATE := uv venv --quiet --python $(VERSION) $(VENV)
INSTALL := uv pip install --quiet --compile-bytecode --python $(BIN)/python
else
PYTHON ?= $(shell for name in python$(VERSION) python3; do \
	$$name -c '$(SUITABLE)' 2>/dev/null && echo $$name && break; done)
ADVICE := tractlab needs Python $(VERSION). Install uv ("brew install uv" on a Mac), which fetches one, or get it from python.org
CREATE = $(or $(PYTHON),$(error $(ADVICE))) -m venv $(VENV)
INSTALL := $(BIN)/python -m pip install --quiet
endif

.PHONY: lab test lint wheel-check

lab: $(VENV)/has-lab
	$(BIN)/jupyter lab notebooks/01_first_model.ipynb $(LAB_ARGS)

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadgroup $(TEST_ARGS)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel from the sdist, installs it outside the checkout, and uses it there.
wheel-check: $(VENV)/has-lint
	$(BIN)/python tests/installed.py

$(BIN)/python:
	$(CREATE)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[$*]" $(GPU)
	touch $@
