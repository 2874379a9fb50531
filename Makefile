PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The heavy tests and the benchmarks run jobs in an environment of their own.
JOBS_VENV ?= .venv-jobs
MUSL ?= .venv-musl
DIST_VENV ?= .venv-dist
END_TO_END := -m "" tests/test_samples.py tests/test_api.py tests/capture tests/launch tests/hangs tests/analysis
# Under PYTHONDONTWRITEBYTECODE an editable install would compile itself again at every start.
COMPILE := $(BIN)/python -m compileall -q segdbg gdb_scripts

BUILD_INPUTS := pyproject.toml setup.py $(wildcard segdbg/preload/*.[ch] segdbg/preload/*/*.[ch])

.PHONY: demo test test-all test-aarch64 test-musl lint lint-c lint-python bench dist tools

demo: tools $(VENV)/.ready
	@$(COMPILE)
	$(BIN)/segdbg run -- $(BIN)/python samples/random_segfault.py; test $$? -eq 139

test: tools $(VENV)/.dev-ready
	@.ci/install-tools libdebuginfod.so.1
	@$(COMPILE)
	$(BIN)/pytest -n auto

test-all: tools $(VENV)/.dev-ready $(JOBS_VENV)/.ready
	@$(COMPILE)
	.ci/install-tools mpirun debuginfod
	PATH="$$PATH:$(abspath $(JOBS_VENV))/bin" SEGDBG_TEST_JOBS_VENV=$(abspath $(JOBS_VENV)) $(BIN)/pytest -n auto -m ""

# In an emulated machine. GUEST takes the options of `python -m tests.guest`, which runs any command there.
test-aarch64: $(VENV)/.dev-ready
	@.ci/install-tools qemu-system-aarch64 aarch64-linux-gnu-gcc cpio
	$(BIN)/python -m tests.guest $(GUEST) pytest -n auto $(TESTS)
	$(if $(TESTS),,$(BIN)/python -m tests.guest $(GUEST) pytest tests/guest)

# On a CPython that is built against musl, with segdbg installed in it. TESTS takes pytest's arguments.
test-musl: tools $(VENV)/.ready
	.ci/make-musl $(BIN)/python $(MUSL)
	cd $(MUSL)/checkout && PATH="$(abspath $(MUSL))/bin:$$PATH" python -m pytest -n auto $(or $(TESTS),$(END_TO_END))

lint: lint-c lint-python

lint-c: tools
	@.ci/install-tools cppcheck
	for compiler in "$(CC)" $$(command -v aarch64-linux-gnu-gcc); do for library in $(sort $(dir $(wildcard segdbg/preload/*/*.c))); do \
		$$compiler -O2 -Wall -Wextra -Werror -shared -fPIC segdbg/preload/*.c $$library*.c -o /dev/null || exit; \
	done; done
	for cpu in x86_64 aarch64; do \
		cppcheck --quiet --error-exitcode=1 --enable=warning,portability,performance --inline-suppr \
			-D__GLIBC__ -D__$${cpu}__ '-DElfW(type)=Elf64_##type' segdbg/preload || exit; \
	done

lint-python: $(VENV)/.dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: tools $(JOBS_VENV)/.ready
	.ci/install-tools valgrind strace
	$(JOBS_VENV)/bin/pip install --quiet --force-reinstall --no-deps .
	$(JOBS_VENV)/bin/python benchmarks/overhead.py $(BENCH)
	$(if $(BENCH),,$(JOBS_VENV)/bin/python benchmarks/shrinking.py)

dist: $(DIST_VENV)/.ready
	@.ci/install-tools gcc
	$(DIST_VENV)/bin/python .ci/make_dist.py dist

tools:
	@.ci/install-tools gdb g++

$(VENV)/.ready: $(BUILD_INPUTS) | tools
	.ci/make-venv $(PYTHON) $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev-ready: $(VENV)/.ready
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python .ci/lighten_finder.py
	touch $@

$(JOBS_VENV)/.ready: $(BUILD_INPUTS) tests/heavy/requirements.txt | tools
	.ci/make-venv $(PYTHON) $(JOBS_VENV)
	$(JOBS_VENV)/bin/pip install --quiet . --requirement tests/heavy/requirements.txt
	touch $@

$(DIST_VENV)/.ready: .ci/dist-requirements.txt
	.ci/make-venv $(PYTHON) $(DIST_VENV)
	$(DIST_VENV)/bin/pip install --quiet --requirement $<
	touch $@
