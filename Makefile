# Each target sets up what it needs: a virtual environment in .venv, a C compiler and PoCL.
PYTHON ?= python3
VENV ?= .venv
RUN := $(VENV)/bin/python
PYTEST := $(RUN) -m pytest -q -n auto --dist worksteal

.PHONY: demo test test-full test-versions lint bench docs system test-system
.PHONY: gpu-check gpu-tests gpu-timings

demo: $(VENV)/has-base system
	$(RUN) notebooks/demo.py demo-output

test: $(VENV)/has-test test-system
	$(PYTEST)

test-full: $(VENV)/has-test $(VENV)/has-zig test-system
	@sh .ci/system-packages qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	TEST_FULL=1 $(PYTEST)

# OLDEST and NEWEST name the two Pythons, if they are not on the PATH as python3.N.
test-versions: system
	$(PYTHON) -m tests.versions oldest --python '$(OLDEST)'
	$(PYTHON) -m tests.versions newest --python '$(NEWEST)'

lint: $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy -p dataflow
	$(VENV)/bin/lint-imports

# DaCe builds with CMake and links OpenBLAS. Without them, its kernels would count as NumPy's.
# Pythran needs g++. Its builds are slow, so they are kept in .pythran_cache for later runs.
bench: $(VENV)/has-peers
	@sh .ci/system-packages g++ cmake libopenblas-openmp-dev liblapacke-dev
	$(RUN) -m benchmarks

docs: $(VENV)/has-test
	$(RUN) -m docs.generate

# On a machine with an NVIDIA GPU, with a Python that has the packages named in docs/testing.md.
# These install nothing. gpu-check takes the timings even if a test fails.
gpu-check:
	$(PYTHON) -m dataflow devices
	$(PYTHON) -m tests.gpu.check; tested=$$?; $(PYTHON) -m benchmarks.gpu && exit $$tested

gpu-tests:
	$(PYTHON) -m dataflow devices
	$(PYTHON) -m tests.gpu.check --seconds 420

gpu-timings:
	$(PYTHON) -m benchmarks.gpu --seconds 420

system:
	@sh .ci/system-packages

test-system:
	@sh .ci/system-packages g++ clang oclgrind chromium cmake ocl-icd-opencl-dev liblapack-dev

$(RUN):
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: setup.cfg | $(RUN)
	$(RUN) -m pip install -q -e '.$(if $(filter base,$*),,[$*])'
	@touch $@
