PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.13
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)
EXTRAS := atari,box2d,export,minari,minigrid,mujoco,pettingzoo,plot,ray,tables,tune,video,window
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist worksteal
INSTALLED := .venv/installed
RUN := runs/cartpole-$(shell $(PYTHON) -c "import time; print(time.strftime('%Y%m%d-%H%M%S'))")

.PHONY: train test test-slow test-oldest test-newest docs check grid ecosystem benchmark scores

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

scores: $(INSTALLED)
	$(BIN)/python -m benchmarks.scores
	$(BIN)/python -m benchmarks.imitation

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[$(EXTRAS),dev]"
	$(BIN)/python -c "open('$@', 'w').close()"
