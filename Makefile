# `make run` and `make test` need only Python 3.11 or later. EXTRAS=cuda13 adds JAX for a GPU.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?=
comma := ,

.PHONY: run test lint

run: $(VENV)/installed-run-$(EXTRAS)
	$(VENV)/bin/jaxcombat train td3-lstm circle-v0 --seed 0 --out runs/circle

test: $(VENV)/installed-dev-$(EXTRAS)
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/installed-dev-$(EXTRAS)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-run-$(EXTRAS): pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.$(if $(EXTRAS),[$(EXTRAS)])'
	touch $@

$(VENV)/installed-dev-$(EXTRAS): pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.[dev$(if $(EXTRAS),$(comma)$(EXTRAS))]'
	touch $@
