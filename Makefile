# The gate and the rig run a release build, the tests and controls a development build. PROFILE=dev or
# PROFILE=release overrides that, and ARGS goes to the program behind a target:
#
#   make gate PROFILE=dev ARGS="convergence wrong_key"

gate rig-up rig-images rig-status rig-logs rig-fault rig-heal rig-down bench soak: PROFILE ?= release
test controls: PROFILE ?= dev
dist: PROFILE ?= release

BUILD = cargo build --locked --workspace --profile $(PROFILE) --bin localdb-node --bin localdb-rig --bin localdb-gate
BIN = $(or $(CARGO_TARGET_DIR),target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
# Whichever build there is, so that looking at a rig or removing it does not wait for a compiler.
RIG = $(or $(wildcard $(BIN)/localdb-rig),$(wildcard $(dir $(BIN))debug/localdb-rig),\
	cargo run --locked --quiet --bin localdb-rig --)

.PHONY: help gate test controls lint bench soak mutants
.PHONY: rig-up rig-images rig-status rig-logs rig-fault rig-heal rig-down
.PHONY: dist test-alerts

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-11s %s\n", $$1, $$2 }' Makefile

gate: ## Run the live checks against a real pair, and print the verdict
	@scripts/setup.sh rig
	$(BUILD)
	$(BIN)/localdb-gate run $(ARGS)

test: export LOCALDB_REQUIRE_DOCKER = 1
test: test-alerts ## Run every test and check
	@scripts/setup.sh test
	$(BUILD)
	cargo nextest run --locked --workspace --cargo-profile $(PROFILE) $(ARGS)
	cargo test --locked --workspace --doc --profile $(PROFILE)

test-alerts: ## Run the unit tests of the Prometheus alert rules
	@scripts/setup.sh alerts
	PATH="$$PATH:target/tools" promtool check config packaging/prometheus/prometheus.yml
	PATH="$$PATH:target/tools" promtool test rules packaging/prometheus/alerts.test.yml

controls: ## Sabotage each check, and require it to fail
	@scripts/setup.sh rig
	$(BUILD)
	$(BIN)/localdb-gate run --only-controls $(ARGS)

lint: ## Check formatting, and run clippy with warnings as errors
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

bench: ## Measure release builds beside the peers, such as ARGS="bulk latency" CR_SQLITE=crsqlite.so
	@scripts/setup.sh bench
	$(BUILD) --bin localdb-bench
	@$(BIN)/localdb-bench $(ARGS)

soak: TRACES ?= 100000
soak: SEED ?= 0
soak: ## Simulate TRACES fault traces against the engine, from SEED on
	LOCALDB_TRACES=$(TRACES) LOCALDB_FIRST_SEED=$(SEED) \
		cargo test --locked --workspace --profile $(PROFILE) --test engine random_traces -- --nocapture

mutants: ## Take each rule out of a copy of the engine, and require the simulation to notice
	scripts/mutants.py $(ARGS)

dist: ## Build the archive for a host with no network, in out/
	@scripts/setup.sh rig
	$(BUILD)
	@scripts/dist.sh $(BIN) out

rig-up: ## Start the whole rig and leave it running
	@scripts/setup.sh rig
	$(BUILD)
	@$(BIN)/localdb-rig up $(ARGS)

rig-images: ## Build the images and name them for Compose
	@scripts/setup.sh rig
	$(BUILD)
	@$(BIN)/localdb-rig images $(ARGS)

rig-status: ## Show what is where in the rig
	@$(RIG) status

rig-logs: ## Print the rig's logs
	@$(RIG) logs $(ARGS)

rig-fault: ## Break something, such as ARGS="kill site-a-1"
	@$(RIG) fault $(ARGS)

rig-heal: ## Undo every fault
	@$(RIG) heal

rig-down: ## Remove the rig and its data
	@$(RIG) down
