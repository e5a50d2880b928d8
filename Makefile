PYTHON ?= python3
VENV ?= .venv
# Most tests wait on other processes, so more workers than cores still pays.
WORKERS ?= 6

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check -c constraints.txt -e
PYTEST = $(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)
# Outside the checkout, which the user that servers run as may be unable to read.
NEWEST ?= /tmp/ensue-compat

.PHONY: test suite lint compat demo bench chaos

test: $(VENV)/.with-lint
	@$(MAKE) --no-print-directory --jobs=2 lint suite

suite: $(VENV)/.with-lint
	@$(BIN)/python -m compileall -q src  # once, not in each of the many processes that tests start
	$(PYTEST)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

compat: export PATH := $(NEWEST)/bin:$(PATH)
compat: export ENSUE_TEST_ORACLE := 1
compat: export ENSUE_TEST_POSTGRES_URL :=
compat: export ENSUE_TEST_MYSQL_URL :=
compat: $(VENV)/.with-test | $(NEWEST)
	$(PYTEST) -k 'postgresql or mysql'
	$(PYTEST) -k postgresql --pgbouncer

$(NEWEST):
	micromamba create --yes --prefix $@ --channel conda-forge postgresql mysql-server

demo: $(VENV)/.with-web
	$(BIN)/python examples/shop/demo.py

bench: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(VENV)/.with-test
	PYTHONPATH=tests $(BIN)/python -m chaos $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@# As pip would, but on every core, and without the packages' own tests.
	@$(BIN)/python -m compileall -qq -j 0 -x '/(tests|locale|mypyc?)/' $(VENV)/lib || true
	@touch $@
