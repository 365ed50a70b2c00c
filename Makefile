# `make run` and `make test` need only Python 3.11 or later. EXTRAS=cuda13 adds JAX for a GPU.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?=
PINS ?=
NEWEST_PYTHON ?= python3.12
comma := ,

.PHONY: run test lint test-lowest test-newest

# Each required library at work, in about a minute.
QUICK := tests/store/test_formats.py::test_runs_of_format_3 \
	tests/test_cli.py::test_errors_are_one_line_and_leave_nothing \
	tests/agents/test_optimizers.py::test_packed_muon_steps_as_optaxs_does_leaf_by_leaf \
	tests/_xla/test_hints.py::test_each_operation_that_may_be_wide_agrees_with_its_narrow_form \
	tests/uncertainty/test_transport.py::test_unequal_sets_are_as_far_as_scipy_finds_them \
	$(foreach case,fog-v0 SameStep pettingzoo, \
		'tests/pinned/test_pinned.py::test_fights_are_flown_as_they_were[$(case)]') \
	tests/adapters/test_conventions.py::test_every_way_to_make_it_has_one_time_limit \
	tests/viz/test_fight.py tests/viz/test_standings.py

run: $(VENV)/installed-run-$(EXTRAS)
	$(VENV)/bin/jaxcombat train td3-lstm circle-v0 --seed 0 --out runs/circle

test: $(VENV)/installed-dev-$(EXTRAS)
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/installed-dev-$(EXTRAS)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

# The ends of pyproject.toml's bounds, each in an environment of its own. pip has no "lowest".
test-lowest: INTERPRETER = $(VENV)/bin/python
test-lowest: RESOLUTION = lowest-direct
test-newest: INTERPRETER = $(NEWEST_PYTHON)
test-newest: RESOLUTION = highest
test-lowest test-newest: $(VENV)/bin/uv
	$< venv --quiet --clear --python $(INTERPRETER) $(VENV)/$@
	$< pip install --quiet --python $(VENV)/$@ --resolution $(RESOLUTION) \
		--requirement pyproject.toml --extra gymnasium --extra pettingzoo 'pytest>=8'
	$< pip freeze --python $(VENV)/$@ | grep -E '^(flax|gymnasium|jax|numpy|optax)='
	$(VENV)/$@/bin/pytest -q $(QUICK)

$(VENV)/bin/uv: | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet uv

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-run-$(EXTRAS): pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.$(if $(EXTRAS),[$(EXTRAS)])'
	touch $@

$(VENV)/installed-dev-$(EXTRAS): pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --no-compile --editable '.[dev$(if $(EXTRAS),$(comma)$(EXTRAS))]' $(PINS)
	touch $@
