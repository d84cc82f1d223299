PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH := $(BIN)/python experiments/benchmarks
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.txt --editable
FIND_JAX := import importlib.util as u; print(u.find_spec('jax') or '')

.PHONY: install demo test slow notebook variants lint docs bench accelerator accelerator-quick colab oldest

install: $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/tx train --workdir=runs/demo --preset=demo
	@$(BIN)/python experiments/show_demo.py runs/demo

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=worksteal --ignore=tests/test_notebook.py -m "not slow"

notebook: $(VENV)/installed-dev
	$(BIN)/pytest tests/test_notebook.py

slow: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m slow

variants: $(VENV)/installed-dev
	TX_EVERY_VARIANT=1 $(BIN)/pytest --numprocesses=2 --dist=worksteal tests/contract/test_contract.py tests/plugins/test_examples.py tests/test_demo.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/python docs/settings_page.py > docs/settings.md
	$(BIN)/python tests/test_public.py

bench: $(VENV)/installed-dev
	$(BENCH)/training.py
	$(BENCH)/training.py --shape=base --steps=3 --rounds=2 --devices=2 --also=devices=8
	$(BENCH)/step_profile.py
	$(BENCH)/host_share.py
	$(BENCH)/large_model.py
	$(BENCH)/input_pipeline.py
	$(BENCH)/start_up.py
	$(BENCH)/sweep_speed.py
	$(BENCH)/multi30k.py
	$(BIN)/python experiments/search/search.py plain plain_float32:1 plain_float32:2
	$(BENCH)/decoding.py --workdir=runs/recipe/plain-0
	$(BENCH)/precisions.py runs/recipe/plain-0 3
	$(BENCH)/decoding_tools.py --runs='runs/recipe/plain_float32-[12]'
	$(BENCH)/decoding_t5.py
	$(BENCH)/nllb.py
	$(BENCH)/lora.py
	$(BENCH)/new_language.py

# It installs nothing. It takes the JAX that $(PYTHON) has, or else the one in $(VENV).
accelerator:
	$(if $(shell $(PYTHON) -c "$(FIND_JAX)"),$(PYTHON),$(or $(wildcard $(BIN)/python),$(PYTHON))) \
	  experiments/accelerator/check.py $(FLAGS)

# Compiling takes most of its time, as in the tests.
accelerator-quick: $(VENV)/installed-dev
	JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=1 OMP_NUM_THREADS=1 \
	  XLA_FLAGS="--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false" \
	  $(BIN)/python experiments/accelerator/check.py --form=quick --report=runs/accelerator-quick.md

colab:
	.ci/check-colab

oldest:
	.ci/check-oldest

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg requirements.txt | $(BIN)/python
	$(INSTALL) '.[formats,pictures,pretrained]'
	@touch $@

$(VENV)/installed-dev: setup.cfg requirements.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $(VENV)/installed $@
