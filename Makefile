# `make demo` and `make test` set up everything that they need.
PYTHON ?= python3
BIN := .venv/bin

export AWS_EC2_METADATA_DISABLED := true
export PIP_DISABLE_PIP_VERSION_CHECK := 1
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cluster test-local soak lint test-cuda gpu gpu-wheels bench generate cluster-parts

demo: .venv/installed-demo
	$(BIN)/python examples/demo/write_data.py seedsweep-results/data/greensboro.csv
	$(BIN)/seedsweep run examples/demo/sweep.yaml --data seedsweep-results/data

# The cluster's tests take the longest and often wait, so all else runs beside them.
test:
ifdef PYTEST_ARGS
	$(MAKE) lint
	$(BIN)/pytest $(PYTEST_ARGS)
else
	$(MAKE) --jobs --output-sync=line --keep-going --no-print-directory lint test-cluster test-local
endif

test-cluster: cluster-parts .venv/installed-test
	PYTHONPATH=tests $(BIN)/python -m harness.cluster.suite

cluster-parts: $(BIN)/uv
	PYTHONPATH=tests $(BIN)/python -m harness.cluster.ahead

test-local: .venv/installed-test
	$(BIN)/pytest --ignore=tests/cluster -m "not soak" --numprocesses=auto --maxprocesses=4 \
		--dist=loadfile --no-loadscope-reorder

# The long forms of the tests that draw many random cases, the deepest ResNets, the TensorFlow image,
# and the upgrade from 0.2.0.
soak: .venv/installed-test
	$(BIN)/pytest -m soak tests/jobs
	SEEDSWEEP_HISTORIES=2000 REUSE_EXAMPLES=100 STUDY_SEEDS=100 SEEDSWEEP_FAULTS=200 $(BIN)/pytest \
		--timeout=0 tests/operator/test_histories.py tests/core/test_upkeep_histories.py \
		tests/cli/test_reuse_histories.py \
		tests/jobs/engine/test_published_runs.py \
		tests/cli/test_run_models.py::test_other_cells_agree_with_the_study \
		tests/cluster/check_frameworks.py tests/cluster/check_upgrade.py tests/cluster/test_faults.py

lint: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-cuda: .venv/installed-test
	$(BIN)/pytest -m cuda

# For a machine that is to be had only briefly: its own Python and torch, and no download.
# What it lacks comes from the wheels that `make gpu-wheels` has put in .wheels elsewhere.
# To carry fewer, give both targets the same WHEELS.
SOURCES := $(subst $() ,:,$(addprefix $(CURDIR)/,core jobs analysis operator cli))
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
WHEELS ?= boto3 filelock huggingface-hub hypothesis jinja2 openpyxl pandas pathspec pillow psutil \
	pyarrow pydantic pytest pytest-timeout pyyaml rich safetensors scikit-learn scipy tensorboardX

gpu:
	test ! -d .wheels || $(GPU_PYTHON) -m pip install --quiet --no-index --find-links .wheels $(WHEELS)
	PYTHONPATH=$(SOURCES) $(GPU_PYTHON) benchmarks/gpu.py $(GPU_ARGS)

# WHEEL_PYTHON is the GPU machine's version.
WHEEL_PYTHON ?= 3.12
gpu-wheels:
	$(PYTHON) -m pip download --quiet --only-binary :all: --python-version $(WHEEL_PYTHON) --dest .wheels $(WHEELS)

# DATA is one or more folders with the data that docs/explanation/performance.md names.
bench: .venv/installed-bench
	$(BIN)/python benchmarks/training.py $(BENCH_ARGS) --data $(DATA)
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/scripts.py $(SCRIPTS_ARGS)

# After a change to the spec or to the dependencies.
generate: .venv/installed-test
	$(BIN)/python -m seedsweep_operator.generate
	$(BIN)/python monitoring/dashboards.py
	PATH="$(BIN):$$PATH" images/lock.sh

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet filelock psutil uv

# uv is several times faster than pip, but reads none of pip's settings. It compiles nothing, which
# suits the tests: they import little of what they install.
UV_SOURCES := $(addprefix --default-index=,$(PIP_INDEX_URL)) $(addprefix --find-links=,$(PIP_FIND_LINKS))
INSTALL := $(BIN)/pip install
.venv/installed-test: INSTALL := $(BIN)/uv pip install --python $(BIN)/python $(UV_SOURCES)

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
