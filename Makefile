PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/installed
RUN := runs/cartpole-$(shell $(PYTHON) -c "import time; print(time.strftime('%Y%m%d-%H%M%S'))")

.PHONY: train test test-slow docs check grid ecosystem benchmark scores

train: $(INSTALLED)
	$(BIN)/tenon train --alg ppo --env CartPole-v1 --steps 1e5 --out $(RUN)
	$(BIN)/tenon evaluate $(RUN)

test: $(INSTALLED)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal -m slow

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
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[atari,box2d,export,minari,minigrid,mujoco,pettingzoo,plot,ray,video,window,dev]"
	$(BIN)/python -c "open('$@', 'w').close()"
