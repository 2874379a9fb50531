PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The heavy tests and the benchmarks run jobs in an environment of their own.
JOBS_VENV ?= .venv-jobs
# Under PYTHONDONTWRITEBYTECODE an editable install would compile itself again at every start.
COMPILE := $(BIN)/python -m compileall -q segdbg gdb_scripts

.PHONY: demo test test-all lint bench tools

demo: tools $(VENV)/.ready
	@$(COMPILE)
	$(BIN)/segdbg run -- $(BIN)/python samples/random_segfault.py; test $$? -eq 139

test: tools $(VENV)/.dev-ready
	@$(COMPILE)
	$(BIN)/pytest -n auto

test-all: tools $(VENV)/.dev-ready $(JOBS_VENV)/.ready
	@$(COMPILE)
	.ci/install-tools mpirun
	PATH="$$PATH:$(abspath $(JOBS_VENV))/bin" SEGDBG_TEST_JOBS_VENV=$(abspath $(JOBS_VENV)) $(BIN)/pytest -n auto -m ""

lint: $(VENV)/.dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: tools $(JOBS_VENV)/.ready
	$(JOBS_VENV)/bin/pip install --quiet --force-reinstall --no-deps .
	$(JOBS_VENV)/bin/python benchmarks/overhead.py $(BENCH)

tools:
	@.ci/install-tools gdb g++

$(VENV)/.ready: pyproject.toml
	.ci/make-venv $(PYTHON) $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev-ready: $(VENV)/.ready
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(JOBS_VENV)/.ready: pyproject.toml tests/heavy/requirements.txt
	.ci/make-venv $(PYTHON) $(JOBS_VENV)
	$(JOBS_VENV)/bin/pip install --quiet . --requirement tests/heavy/requirements.txt
	touch $@
