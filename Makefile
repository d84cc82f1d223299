PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.txt --editable

.PHONY: install demo test lint docs bench

install: $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/tx train --workdir=runs/demo --preset=demo
	@$(BIN)/python experiments/show_demo.py runs/demo

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/python docs/settings_page.py > docs/settings.md

bench: $(VENV)/installed-dev
	$(BIN)/python experiments/benchmarks/training.py $(FLAGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg requirements.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/installed-dev: setup.cfg requirements.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $(VENV)/installed $@
