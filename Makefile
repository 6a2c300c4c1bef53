PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Most tests wait on a server, so there are more workers than cores. They share one API server.
WORKERS ?= 4

.PHONY: demo test test-root bench lint format clean

demo: $(VENV)/.runtime
	$(BIN)/reloader demo

test: $(VENV)/.dev
	$(BIN)/python -m compileall -q reloader
	$(BIN)/pytest -q -n $(WORKERS) --dist worksteal $(ARGS)

test-root: $(VENV)/.dev
	$(BIN)/pytest -q tests/root $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

clean:
	rm -rf $(VENV) build dist .*_cache .hypothesis

$(VENV)/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
