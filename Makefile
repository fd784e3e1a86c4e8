PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.13
GPU_PYTHON ?= 3.12
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)
EXTRAS := atari,box2d,export,fmu,minari,minigrid,mujoco,pettingzoo,plot,ray,tables,tune,video,window
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist worksteal
INSTALLED := .venv/installed
RUN := runs/cartpole-$(shell $(PYTHON) -c "import time; print(time.strftime('%Y%m%d-%H%M%S'))")

.PHONY: train test test-slow test-oldest test-newest docs check grid ecosystem benchmark scores gpu gpu-wheels

train: $(INSTALLED)
	$(BIN)/tenon train --alg ppo --env CartPole-v1 --steps 1e5 --out $(RUN)
	$(BIN)/tenon evaluate $(RUN)

test: $(INSTALLED)
	$(BIN)/python $(PYTEST)

test-slow: $(INSTALLED)
	$(BIN)/python $(PYTEST) -m slow

# Each makes its environment afresh, with uv, since pip can't choose the lowest versions.
test-oldest: INTERPRETER = $(OLDEST_PYTHON)
test-oldest: RESOLUTION = lowest-direct
test-newest: INTERPRETER = $(NEWEST_PYTHON)
test-newest: RESOLUTION = highest
test-oldest test-newest: test-%:
	$(INTERPRETER) -m venv --clear build/$*
	build/$*/$(SCRIPTS)/python -m pip install -q uv
	build/$*/$(SCRIPTS)/python -m uv pip install -q --python build/$* --compile-bytecode --resolution $(RESOLUTION) -e ".[$(EXTRAS),test]"
	build/$*/$(SCRIPTS)/python $(PYTEST)

docs: $(INSTALLED)
	$(BIN)/sphinx-build -q -W docs build/docs

check: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

grid: $(INSTALLED)
	$(BIN)/python -m tests.grid runs/grid-$(shell git rev-parse --short HEAD).jsonl docs/support.md

ecosystem: $(INSTALLED)
	$(BIN)/python -m benchmarks.ecosystem

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.time_to_score

# It takes the machine's own Python and JAX, and the rest from build/wheels if that is there.
gpu:
	$(if $(wildcard build/wheels),$(PYTHON) -m pip install -q --no-index --no-deps --upgrade --target build/gpu build/wheels/*.whl)
	PYTHONPATH=src:build/gpu $(PYTHON) -m benchmarks.gpu

# For a machine that has JAX and no network.
gpu-wheels: $(INSTALLED)
	rm -rf build/wheels
	$(BIN)/pip wheel -q --no-deps -w build/wheels .
	$(BIN)/pip download -q -c constraints.txt -d build/wheels --python-version $(GPU_PYTHON) --only-binary :all: build/wheels/tenon*.whl
	cd build/wheels && rm jax-* jaxlib-* ml_dtypes-* numpy-* opt_einsum-* scipy-*

scores: $(INSTALLED)
	$(BIN)/python -m benchmarks.scores
	$(BIN)/python -m benchmarks.imitation

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[$(EXTRAS),dev]"
	$(BIN)/python -c "open('$@', 'w').close()"
