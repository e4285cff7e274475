PYTHON ?= python3
VENV ?= .venv
HEAVY_VENV ?= .venv-integrations
INSTALL = -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test lint types check-install test-integrations bench clean

run: $(VENV)/.base  ## The main job, on the sample unless ARGS says otherwise
	$(VENV)/bin/admit run $(ARGS)

test: $(VENV)/.dev
	$(VENV)/bin/pytest -q $(ARGS)

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .

types: $(VENV)/.dev
	$(VENV)/bin/mypy

check-install:  ## Install the last commit elsewhere, from a wheel and from a git URL, and run it
	PYTHON=$(PYTHON) bash .ci/check-install

test-integrations: $(HEAVY_VENV)/.integrations  ## Against the real verl, TRL, tinker, Inspect, Ray and an S3 server
	$(HEAVY_VENV)/bin/pytest -q -o addopts=--import-mode=importlib tests/integrations $(ARGS)

bench: $(VENV)/.bench  ## Admit beside hand-written scripts; see docs/performance.md
	$(VENV)/bin/python -m benchmarks.versus_peers $(ARGS)

clean:
	rm -rf $(VENV) $(HEAVY_VENV) .bench build dist *.egg-info

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python $(INSTALL) .
	@touch $@

$(VENV)/.dev: $(VENV)/.base
	$(VENV)/bin/python $(INSTALL) '.[dev,joblib,s3,trajectory]'
	@touch $@

$(VENV)/.bench: $(VENV)/.base
	$(VENV)/bin/python $(INSTALL) '.[bench]'
	@touch $@

$(HEAVY_VENV)/.integrations: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(HEAVY_VENV)
	$(HEAVY_VENV)/bin/python $(INSTALL) '.[bench,dev,integrations,ray,s3,torch]'
	@touch $@
