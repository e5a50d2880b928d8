PYTHON ?= python3
VENV ?= .venv
# Most tests wait on other processes, so more workers than cores still pays.
WORKERS ?= 4

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e

.PHONY: test lint demo bench

test: lint
	@$(BIN)/python -m compileall -q src  # once, not in each of the many processes that tests start
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/.with-web
	$(BIN)/python examples/shop/demo.py

bench: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@
