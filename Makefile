PYTHON ?= python3
BIN := .venv/bin
RELEASE ?= db6df40
PYTEST_ARGS ?= -q -n 3 --dist worksteal
OTHER_MLFLOWS := $(patsubst %,.venv-mlflow-%/.installed,2.0.1 2.22.0 3.1.4)
RIVALS := $(patsubst %,.venv-rival-%/.installed,mlflow-export-import wandb-to-mlflow)

# Python then compiles only the modules that are used, and each once, although many tests start a process.
PIP := pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint environments test-heavy test-oldest test-install bench docs

demo: .venv/.base
	$(BIN)/trainer-sync push examples/run --to tensorboard
	@echo "In this clone, that is: $(BIN)/tensorboard --logdir tensorboard"

test: .venv/.test
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# All that the checks install, for `make -j`.
environments: .venv/.heavy .venv-oldest/.installed .venv-aim/.installed $(OTHER_MLFLOWS)

# Also needs the programs chromium, postgres and mariadbd.
test-heavy: .venv/.heavy .venv-aim/.installed $(OTHER_MLFLOWS)
	$(BIN)/python -m pytest -m "heavy or slow" $(PYTEST_ARGS)

# The backends' tests against the oldest SDKs, with the package installed from its wheel.
test-oldest: .venv/.test .venv-oldest/.installed
	rm -rf dist && $(BIN)/python -m hatchling build -t wheel
	.venv-oldest/bin/$(PIP) --no-deps --force-reinstall dist/*.whl
	.venv-oldest/bin/python -m pytest -m "not heavy" -k "not (TestBuiltIn and server)" $(PYTEST_ARGS) \
		tests/backends/tensorboard/test_event_files.py tests/backends/wandb \
		$(patsubst %,integration_tests/pipeline/test_%.py,backfill carried) \
		$(patsubst %,integration_tests/backends/test_%.py,conformance private_names) \
		integration_tests/backends/tensorboard/test_tensorboard.py \
		$(patsubst %,integration_tests/backends/wandb/test_%.py,connection like_the_sdk protocol wandb) \
		$(patsubst %,integration_tests/backends/mlflow/test_%.py,assets databases mlflow routing services sharing)
	.venv-oldest/bin/python -m pytest -q -m heavy integration_tests/backends/mlflow/test_databases.py -k "that_made and .venv-sqlite"

# A plain install from a git URL, with no extra, does the main job outside the checkout.
test-install:
	PYTHON=$(PYTHON) sh integration_tests/install.sh

bench: .venv/.heavy $(RIVALS)
	$(BIN)/python -m compileall -q src
	-$(BIN)/python -m compileall -qq -j0 src .venv .venv-rival-*
	$(BIN)/python -m benchmarks $(CASES)
	$(if $(CASES),,$(BIN)/python -m benchmarks.release $(RELEASE))

docs: .venv/.test
	$(BIN)/python docs/make_reference.py > docs/reference/commands.md
	$(BIN)/python docs/make_api.py > docs/reference/api.md
	$(BIN)/python docs/transcripts.py

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/$(PIP) -e .
	touch $@

.venv/.test: .venv/.base requirements/test.txt
	$(BIN)/$(PIP) -e ".[aim,parquet]" -r requirements/test.txt
	touch $@

.venv/.heavy: .venv/.test requirements/heavy.txt
	$(BIN)/$(PIP) -e ".[dask,postgres,s3]" -r requirements/heavy.txt
	touch $@

.venv-oldest/.installed: pyproject.toml requirements/oldest.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/$(PIP) -r requirements/oldest.txt ".[parquet]"
	touch $@

# Only to make a database, and to read it again.
.venv-mlflow-%/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/$(PIP) mlflow-skinny==$* "sqlalchemy<$(if $(filter 2.0.%,$*),2,2.1)" "setuptools<81" \
		alembic psycopg2-binary pymysql
	touch $@

# Only to log runs. Aim needs an older filelock than the other packages get.
.venv-aim/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/$(PIP) aim==3.29.1
	touch $@

# Only to be timed.
.venv-rival-%/.installed: requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/$(PIP) -r $<
	touch $@
