PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test setup lint bench simulate

run: setup  ## the whole study on the simulated cohort; ARGS="data=physionet2012" changes it
	@$(BIN)/python -m ood_icu.study $(ARGS)

test: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

setup: .venv/.ready

.venv/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: setup  ## training speed beside a stock loop; ARGS="plain paper scale gpu" picks other parts
	$(BIN)/python -m benchmarks.training $(ARGS)

simulate: setup  ## the simulations behind docs/methods.md
	$(BIN)/python -m benchmarks.simulation $(ARGS)
