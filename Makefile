PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/installed-all
	$(BIN)/mycena run examples/digits.py

test: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each set of extras, so that a change to pyproject.toml installs again.
.venv/installed-all .venv/installed-dev: .venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@
