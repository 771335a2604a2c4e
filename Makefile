PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test test-browser test-interop lab docs bench

demo: .venv/lhcml
	$(BIN)/python examples/demo.py

test: .venv/lhcml
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Needs Chromium on PATH, or named in CHROMIUM. SCREENSHOTS may name a folder for them.
test-browser: .venv/lhcml
	OMP_NUM_THREADS=1 $(BIN)/pytest -m browser tests/test_browser.py

# Needs conda-forge's root and delphes in the environment named in HEP_ENV.
test-interop: .venv/lhcml
	$(INSTALL) coffea
	$(BIN)/pytest -m interop

lab: .venv/lhcml
	$(BIN)/lhcml lab notebooks

docs: .venv/lhcml
	$(BIN)/python docs/make_api.py

# About three hours. BENCH takes options, such as BENCH="--workers 2".
bench: .venv/lhcml
	$(INSTALL) --editable ".[bench]"
	$(BIN)/python benchmarks/generators.py $(BENCH)
	$(BIN)/python benchmarks/models.py $(BENCH)
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/files.py

.venv/lhcml: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable ".[pythia,lab,test]"
	touch $@
