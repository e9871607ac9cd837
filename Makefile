PYTHON ?= python3
# It is not in the lock, since its CPU and CUDA builds have different hashes and dependencies.
TORCH ?= torch==2.13.0
BIN := .venv/bin
READY := .venv/.ready
TORCH_READY := .venv/.torch

.PHONY: commands setup demo test lint docs bench lock

# Byte code is written here because a machine may forbid Python to cache it, and then every start is slow.
commands: $(READY)
	@$(BIN)/python -m compileall -q wavesan_support quarantine cdna patcher engines wavesan fuzz

$(READY): requirements.lock pyproject.toml setup.py $(wildcard wavesan/server/client/*.[ch]) wavesan/server/client/entry_points.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --require-hashes --no-deps -r requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

setup: commands $(TORCH_READY)

$(TORCH_READY): | $(READY)
	$(BIN)/python -m pip install --quiet $(TORCH)
	touch $@

# It needs no torch, whose usual build is a download of several gigabytes.
demo: commands
	PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

test: setup
	$(BIN)/pytest -q -n auto

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Regenerates the list of commands, and the output that the manual shows under its examples.
docs: setup
	$(BIN)/python -m tools.command_reference
	$(BIN)/python -m tools.doc_examples

# `make bench` runs every benchmark; `make bench ONLY="a b"` runs benchmarks/a.py and b.py.
bench: setup
	$(BIN)/python -m benchmarks $(ONLY)

# `make long-NAME` runs tests/long/test_NAME.py, a check that is too slow for CI.
long-%: setup
	$(BIN)/pytest -q -s -m long tests/long/test_$(subst -,_,$*).py

# Needs uv on PATH.
lock:
	uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--generate-hashes --no-header --no-annotate -o requirements.lock
