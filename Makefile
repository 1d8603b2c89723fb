# make images [REGISTRY=host/prefix] [ONLY='glob'] [OPERATOR_SOURCE=... OPERATOR_VERSION=...] [ARGS='--level full']
export RAY_BUILDKIT_REGISTRY ?= $(REGISTRY)
export RAY_BUILDKIT_OPERATOR_SOURCE ?= $(OPERATOR_SOURCE)
export RAY_BUILDKIT_OPERATOR_VERSION ?= $(OPERATOR_VERSION)
export ONLY

BIN := .venv/bin
INSTALLED := .venv/installed
# The Docker engine that answers, or else a private one.
ENGINE := scripts/sandbox auto
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadgroup

.PHONY: images smoke-arm64 test test-all test-fast test-long lint bench sweep generate clean

images: $(INSTALLED)
	@set -f; $(ENGINE) $(BIN)/ray-buildkit release $(ARGS) $$ONLY

smoke-arm64: $(INSTALLED)
	@$(ENGINE) $(BIN)/ray-buildkit lock default
	@$(BIN)/ray-buildkit render default
	@$(ENGINE) $(BIN)/ray-buildkit build --arch arm64 default
	@$(ENGINE) $(BIN)/ray-buildkit smoke --arch arm64 $(ARGS) default

test: $(INSTALLED)
	scripts/with-test-programs $(ENGINE) $(PYTEST) -m 'not long and not extended' $(ARGS)

test-all: $(INSTALLED)
	scripts/with-test-programs $(ENGINE) $(PYTEST) -m 'not long' $(ARGS)

test-fast: $(INSTALLED)
	$(PYTEST) -m 'not long' tests/unit $(ARGS)

test-long: $(INSTALLED)
	scripts/with-test-programs $(ENGINE) $(BIN)/pytest -m long $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Always the private engine: a cold build starts by emptying the builder's cache.
bench: $(INSTALLED)
	scripts/with-test-programs scripts/sandbox run $(BIN)/python -m benchmarks $(ARGS)

sweep: $(INSTALLED)
	$(ENGINE) $(BIN)/python -m benchmarks.sweep $(ARGS)

# The committed files that are made from the source.
generate: $(INSTALLED)
	$(BIN)/ray-buildkit render
	$(BIN)/ray-buildkit schema >docs/matrix.schema.json
	$(BIN)/python scripts/cli_reference.py >docs/cli.md
	$(BIN)/python scripts/own_workflows.py

clean:
	scripts/sandbox stop
	-@docker rm --force ray-buildkit-registry >/dev/null 2>&1 || true
	-@docker image rm $(addprefix ray-buildkit.invalid/last-tested:,amd64 arm64) >/dev/null 2>&1 || true
	rm -rf .ray-buildkit

$(INSTALLED): pyproject.toml
	scripts/make-venv
	@touch $@
