PYTHON ?= python3
VENV ?= .venv
HEAVY_VENV ?= .venv-integrations
LOWEST_VENV ?= .venv-lowest
INSTALL = -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test test-lowest lint types check-install test-integrations bench clean

run: $(VENV)/.base  ## The main job, on the sample unless ARGS says otherwise
	$(VENV)/bin/admit run $(ARGS)

test: $(VENV)/.dev
	$(VENV)/bin/pytest -q $(ARGS)

test-lowest: $(LOWEST_VENV)/.lowest  ## The light suite, on the lowest versions that pyproject.toml allows
	$(LOWEST_VENV)/bin/pytest -q $(ARGS)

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
	rm -rf $(VENV) $(LOWEST_VENV) $(HEAVY_VENV) .bench build dist *.egg-info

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

$(LOWEST_VENV)/.lowest: pyproject.toml .ci/lowest_versions.py
	$(PYTHON) -m venv $(LOWEST_VENV)
	$(PYTHON) .ci/lowest_versions.py > $(LOWEST_VENV)/constraints.txt
	$(LOWEST_VENV)/bin/python -m pip install --quiet --constraint $(LOWEST_VENV)/constraints.txt --editable '.[dev,joblib,s3,trajectory]'
	@touch $@

$(HEAVY_VENV)/.integrations: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(HEAVY_VENV)
	$(HEAVY_VENV)/bin/python $(INSTALL) '.[bench,dev,integrations,ray,s3,torch]'
	@touch $@
