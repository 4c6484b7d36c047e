PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test quick keys pictures setup lint bench simulate

run: setup  ## the whole study on the simulated cohort; ARGS="data=physionet2012" changes it
	@$(BIN)/python -m ood_icu.study $(ARGS)

test: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not simulation" $(ARGS)

quick: setup  ## all but the slow tests
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

keys: setup  ## docs/reference/keys.md, from the tree of settings
	$(BIN)/python -c "from ood_icu.commands import reference; print(reference(), end='')" > docs/reference/keys.md

pictures: setup  ## docs/pictures, from the guides' own commands
	$(BIN)/python -m docs.pictures.draw

setup: .venv/.ready

.venv/.ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 14) else \
	  "ood_icu needs Python 3.11 to 3.13, and this is " + sys.version.split()[0] + \
	  ". Name another, as in: make run PYTHON=python3.12")'
	@$(BIN)/python -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' \
	  2>/dev/null || rm -rf .venv
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: setup  ## training speed beside a stock loop; ARGS="plain paper scale gpu" picks other parts
	$(BIN)/python -m benchmarks.training $(ARGS)

simulate: setup  ## the simulations behind docs/methods/simulations.md
	$(BIN)/python -m benchmarks.simulation $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m pytest -n 2 -m simulation)
