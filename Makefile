PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest -n auto --dist loadfile --ignore tests/oracles --ignore tests/compilers
SPECS := $(sort $(wildcard configs/*.yaml))

.PHONY: all generate build check artifacts test test-long test-oracles test-compilers lint gates survey gpu-report pycuda clean
.NOTPARALLEL:

all: generate build check

generate build check: $(VENV)/ready
	$(BIN)/kernwright $@ $(SPECS)

artifacts: $(VENV)/ready
	rm -rf build/artifacts
	$(BIN)/kernwright build $(SPECS) -o build/artifacts
	$(BIN)/kernwright check $(SPECS) --device cpu --no-times --junit build/artifacts/check.xml

test: $(VENV)/dev
	$(PYTEST) -m 'not long'

# Fuzzing, more random kernels, the manual's examples and the models at their real sizes, and the GPU report on a mock.
# It holds the example models to transformers and timm, which bring PyTorch's several GB.
test-long: $(VENV)/models
	$(PYTEST) -m long

# Kernels from Triton, CUTLASS and CUB, run in the CPU executor. Downloads about 1 GB.
test-oracles: $(VENV)/oracles
	$(BIN)/pytest tests/oracles

# The examples, for every target, with this nvcc and with the oldest that is promised. Needs micromamba.
test-compilers: $(VENV)/dev build/conda/bin/nvcc
	PATH=$$PATH:$(CURDIR)/build/conda/bin $(BIN)/pytest tests/compilers

build/conda/bin/nvcc:
	micromamba create --yes --quiet --prefix $(CURDIR)/build/conda --override-channels --channel conda-forge \
	  cuda-version=12.4 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static actionlint

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/kernwright generate --check $(SPECS)

gates: $(VENV)/dev
	$(BIN)/python -m bench.gates $(FLAGS)

survey: $(VENV)/dev
	$(BIN)/python -m bench.survey $(FLAGS)

# Needs no network and no virtual environment: see docs/benchmarking.md. `value` leaves a $VARIABLE to the shell.
gpu-report:
	$(PYTHON) -m bench.report $(if $(value WHEELS),--wheels $(value WHEELS)) $(value FLAGS) $(PART)

pycuda: $(VENV)/ready
	@ls build/wheels/pycuda-*.whl >/dev/null 2>&1 || $(BIN)/python tools/build_pycuda.py build/wheels
	$(PIP) install build/wheels/pycuda-*.whl

$(VENV)/ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Kernwright needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --editable .
	@$(BIN)/python -c 'from kernwright.toolchain.nvcc import find_nvcc; find_nvcc()' 2>/dev/null \
	  || { echo "Installing nvcc from PyPI."; $(PIP) install --editable '.[nvcc]'; }
	@touch $@
	@if $(BIN)/python -c 'from kernwright.devices.choosing import has_gpu; exit(not has_gpu())'; then \
	  echo "Building PyCUDA for the GPU."; $(MAKE) pycuda || echo "That failed, so checks will use the CPU."; fi

$(VENV)/dev $(VENV)/models $(VENV)/oracles: $(VENV)/%: $(VENV)/ready
	$(PIP) install --editable '.[$*]'
	@touch $@

clean:
	rm -rf build dist
