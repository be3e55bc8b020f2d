# Each target sets up .venv by itself, with the Python version in .python-version.
PYTHON_VERSION := $(strip $(shell cat .python-version))
PYTHON ?= python$(PYTHON_VERSION)
# An index to install torch from first, such as PyTorch's CPU-only one. See the README.
TORCH_INDEX ?=
BIN := .venv/bin

FOUND_VERSION = $(shell $(PYTHON) -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
VERSION_ERROR = Python $(PYTHON_VERSION) is required, and `$(PYTHON)` is missing or another version. \
	Install it, or pass PYTHON=PATH

.PHONY: install demo test test-gpu test-slurm lint

install: .venv/dev-installed

.venv/created: .python-version
	$(if $(filter $(PYTHON_VERSION),$(FOUND_VERSION)),,$(error $(VERSION_ERROR)))
	$(PYTHON) -m venv --clear .venv
	$(if $(TORCH_INDEX),$(BIN)/pip install --quiet --index-url $(TORCH_INDEX) torch torchvision)
	touch $@

.venv/runtime-installed: .venv/created pyproject.toml
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev-installed: .venv/created pyproject.toml
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps openvino  # A peer in benchmarks/. Its telemetry package stays out.
	touch .venv/runtime-installed $@

# Only for checking the review page's scripts. The package ships them as they are.
node_modules: package-lock.json
	npm ci --no-audit --no-fund
	touch $@

demo: .venv/runtime-installed
	$(BIN)/gbd-bench demo --out gbd-demo

# One thread per worker: the tests are many and small.
test: install node_modules
	npm test
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4

test-gpu: install
	$(BIN)/pytest -m gpu

test-slurm: install
	.ci/slurm $(BIN)/pytest -m slurm

lint: install node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run lint
