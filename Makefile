PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := build/lowest

.PHONY: demo test lint wheel lowest bench

demo: $(VENV)/with-base
	$(BIN)/streamopt compare -o report.html

test: $(VENV)/with-test
	$(BIN)/pytest -n 2 --dist loadfile

lint: $(VENV)/with-test $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel:
	PYTHON="$(PYTHON)" .ci/wheel

# The tests, or those in TESTS, on the oldest versions that pyproject.toml allows.
lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python $(LOWEST) --editable ".[test]"
	NUMBA_CACHE_DIR="$(abspath $(LOWEST))/kernels" $(LOWEST)/bin/pytest -n 2 --dist loadfile $(TESTS)

bench: $(VENV)/with-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(CASES)

# A failed `venv` can leave bin/python behind. It writes bin/pip last.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet uv

$(VENV)/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
