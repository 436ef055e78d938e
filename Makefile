# Needs Python 3.11 or later and Rust. Everything else goes into .venv.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
BUILT := $(VENV)/built

export VIRTUAL_ENV := $(abspath $(VENV))
export PYO3_PYTHON := $(VIRTUAL_ENV)/bin/python
export LANGSMITH_TRACING := false
export PIP_QUIET := 1

.PHONY: build demo test lint format microbench bench soak packages

build: $(BUILT)

$(INSTALLED): pyproject.toml requirements-dev.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --requirement requirements-dev.lock
	touch $@

$(BUILT): $(INSTALLED) Cargo.toml Cargo.lock $(shell find rust -type f)
	$(BIN)/maturin develop --release --locked --quiet
	touch $@

demo: build
	$(BIN)/python examples/demo.py

# Rust's tests link to libpython, which need not be on the loader's path.
test: build
	LD_LIBRARY_PATH="$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_config_var("LIBDIR"))')" cargo test --locked --quiet
	$(BIN)/pytest --numprocesses auto --quiet

lint: build
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest threadkeep._core --allowlist .ci/stubtest-allowlist
	$(BIN)/lint-imports

format: build
	cargo fmt
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	$(BIN)/python -m tests.reference

microbench: build
	$(BIN)/pytest benches/micro --quiet --benchmark-columns=min,median --benchmark-max-time=0.2 --benchmark-time-unit=us

# For example: make bench ARGS="--corpus chats.jsonl.gz --postgres"
bench: build
	$(BIN)/python -m benches.savers $(ARGS)

soak: build
	$(BIN)/python -m tests.soak $(ARGS)

packages: build
	.ci/packages
