# Each target installs what it lacks, or says what to install. See docs/building.md.

CARGO := scripts/cargo
PYTEST := scripts/pytest
BINARY := $(or $(CARGO_TARGET_DIR),target)/release/dassie

# The suites start brokers and load them; side by side they would starve each other.
.NOTPARALLEL:
.PHONY: build run test test-rust test-broker test-interop test-long lint help

build: ## Build the release binary, target/release/dassie
	$(CARGO) build --locked --release

run: build ## Build and start the broker; ARGS='--ephemeral' passes flags
	"$(BINARY)" serve $(ARGS)

test: test-rust test-broker test-interop ## Run the three suites below

test-rust: ## Unit, property and simulation tests
	$(CARGO) test --locked --workspace

test-broker: build ## Black-box tests of the release binary
	DASSIE="$(BINARY)" $(PYTEST) tests -m "not long"

test-interop: build ## Stock clients against the release binary
	DASSIE="$(BINARY)" $(PYTEST) interop -m "not long"

test-long: build ## Soaks, million-message cases and the slower clients
	DASSIE="$(BINARY)" $(PYTEST) tests -m long
	DASSIE="$(BINARY)" $(PYTEST) interop -m long

lint: ## rustfmt, clippy, ruff, mypy and shellcheck
	scripts/require-rust rustfmt clippy
	cargo fmt --all --check
	rustfmt --edition 2024 --check interop/lapin/src/main.rs
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	scripts/lint-scripts

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-13s %s\n", $$1, $$2 }' Makefile
