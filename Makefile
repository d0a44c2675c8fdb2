PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test gpu gpu-checks

demo: .venv/installed-all
	$(BIN)/mycena run examples/digits.py

test: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 2

# Everything that needs a real NVIDIA GPU. The benchmarks compare with PyTorch if it is installed.
gpu: .venv/installed-dev .venv/installed-cuda
	$(MAKE) gpu-checks PYTHON=$(BIN)/python

# The same where the packages are installed already. The quickest and most telling come first.
gpu-checks:
	$(PYTHON) -m mycena doctor
	$(PYTHON) -m pytest --gpu real tests/gpu
	$(PYTHON) benchmarks/bandwidth.py
	$(PYTHON) benchmarks/run.py --device gpu
	$(PYTHON) -m pytest --gpu real -n 8

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each set of extras, so that a change to pyproject.toml installs again.
.venv/installed-all .venv/installed-dev .venv/installed-cuda: .venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@
