PYTHON ?= python3
VENV ?= .venv
# On a machine with a GPU, set this to cuda12 or cuda13.
CUDA ?= cuda-checks
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal
LOWEST := .venv-lowest
BENCHMARK := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python experiments/benchmarks

.PHONY: demo test test-slow test-lowest wheel-check install-check lint benchmark notebooks kernels-page

demo: $(VENV)/.installed
	$(BIN)/hesched demo

test: $(VENV)/.installed-dev $(VENV)/nvrtc/.installed
	$(PYTEST) -m 'not slow'

test-slow: $(VENV)/.installed-dev $(VENV)/nvrtc/.installed
	$(PYTEST) -m slow

# The tests, on the oldest version of each dependency that pyproject.toml admits.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		--extra exact --extra onnxruntime --extra cluster --extra gym --extra cuda-checks --output-file $(LOWEST)/versions.txt pyproject.toml
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/versions.txt \
		--editable '.[dev,cuda-checks]'
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/numba $(LOWEST)/bin/pytest -q --numprocesses 2

wheel-check: $(VENV)/.installed-dev
	$(BIN)/pytest -q .ci/test_installed.py -k 'not from_git and not no_home'

install-check: $(VENV)/.installed-dev
	$(BIN)/pytest -q .ci/test_installed.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# OpenVINO is only a peer in one table. It goes without its dependencies, since the one that is new would be telemetry.
benchmark: $(VENV)/.installed-dev
	-$(BIN)/pip install --quiet --no-deps openvino
	$(BENCHMARK)/whole_loop.py
	$(BENCHMARK)/emulated.py
	$(BENCHMARK)/production.py
	$(BENCHMARK)/quantized.py
	$(BENCHMARK)/streams.py --trials 3
	$(BENCHMARK)/policies.py
	$(BENCHMARK)/policy_speed.py
	$(BENCHMARK)/environment.py
	$(BENCHMARK)/estimator.py
	$(BENCHMARK)/workloads.py
	$(BENCHMARK)/plan_quality.py
	$(BENCHMARK)/small_optima.py
	$(BENCHMARK)/inner_loop.py
	$(BENCHMARK)/scaling.py
	$(BENCHMARK)/sweep.py
	$(BENCHMARK)/report_page.py
	$(BENCHMARK)/predictions.py
	$(BENCHMARK)/predictions.py --loaded
	$(BENCHMARK)/soak.py

notebooks: $(VENV)/.installed-dev
	$(BIN)/python -m tests.support.notebooks

kernels-page: $(VENV)/.installed-dev
	$(BIN)/python -m tests.support.kernels_page

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[onnxruntime]'
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,$(CUDA)]'
	touch $@ $(VENV)/.installed

# The oldest and the newest NVRTC that cuda12 and cuda13 admit, for the tests. They are kept out of site-packages,
# where CuPy would take the newest for its own. The wheels for Arm start at 12.3, and macOS has none.
$(VENV)/nvrtc/.installed: Makefile pyproject.toml | $(BIN)/pip
	rm -rf $(@D) && mkdir $(@D)
	$(BIN)/pip install --quiet --target $(@D)/oldest \
		'nvidia-cuda-nvrtc-cu12==12.0.76; sys_platform == "linux" and platform_machine == "x86_64"' \
		'nvidia-cuda-nvrtc-cu12==12.3.107; sys_platform == "linux" and platform_machine == "aarch64"'
	$(BIN)/pip install --quiet --target $(@D)/newest 'nvidia-cuda-nvrtc==13.*; sys_platform == "linux"'
	touch $@
