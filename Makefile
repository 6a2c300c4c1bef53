PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Most tests wait on a server, so there are more workers than cores. They share one API server.
WORKERS ?= 5
VERSION := $(shell sed -n 's/^version: &version //p' helm/Chart.yaml)
ARCHITECTURES ?= amd64 arm64

.PHONY: demo test test-fast test-root test-lowest bench soak lint format reference version dist release clean

demo: $(VENV)/.runtime
	$(BIN)/reloader demo

test: $(VENV)/.dev
	$(BIN)/python -m compileall -q reloader
	$(BIN)/pytest -q -n $(WORKERS) --dist worksteal $(ARGS)

# Those that need no cluster, less the slowest. They are bound by CPU, so there is a worker for each core.
test-fast: $(VENV)/.dev
	$(BIN)/python -m compileall -q reloader
	$(BIN)/pytest -q -n auto --dist worksteal -m "not cluster and not slow" $(ARGS)

test-root: $(VENV)/.dev
	$(BIN)/pytest -q tests/root $(ARGS)

# On the oldest dependencies and servers that pyproject.toml allows, in a new environment each time: every
# import, the demo, and those of the sidecar's and the library's tests that lean most on a dependency. The
# proxy refuses the oldest aiohttp.
test-lowest: LOWEST := build/lowest
test-lowest: TESTS := tests/cli tests/tls tests/test_testing.py tests/runtime/test_endpoints.py \
	tests/kube/test_credentials.py tests/kube/test_transport.py tests/audit/test_terminal.py \
	tests/sidecar/test_command.py tests/sidecar/test_rotation.py tests/sidecar/test_trust_gate.py \
	tests/sidecar/test_probe_and_notify.py tests/embedded tests/examples/test_embedded.py \
	tests/examples/test_servers.py::test_a_server_with_certwatcher_fails_no_admission \
	--deselect tests/tls/test_repeated_client_cas.py::test_the_proxy_knows_the_clients_of_both
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python .ci/lowest_versions.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install -q -c $(LOWEST)/constraints.txt '.[test]'
	$(LOWEST)/bin/python .ci/import_all.py
	$(LOWEST)/bin/reloader demo
	$(LOWEST)/bin/pytest -q -n $(WORKERS) --dist worksteal $(or $(ARGS),$(TESTS))

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m compileall -q reloader
	$(BIN)/python -m benchmarks.soak $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

reference: $(VENV)/.dev
	$(BIN)/python docs/generate_reference.py

version:
	@echo $(VERSION)

dist: $(VENV)/.dev
	rm -rf dist
	$(BIN)/python -m build --wheel
	tools=$$($(BIN)/python -m tests.harness.tools helm) && PATH=$$tools:$$PATH helm package helm --destination dist

release: $(VENV)/.dev
	tools=$$($(BIN)/python -m tests.harness.tools helm cosign syft) && PATH=$(abspath $(BIN)):$$tools:$$PATH \
		VERSION=$(VERSION) ARCHITECTURES="$(ARCHITECTURES)" release/publish.sh

clean:
	rm -rf $(VENV) build dist .*_cache .hypothesis

$(VENV)/.runtime: pyproject.toml constraints.txt helm/Chart.yaml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
