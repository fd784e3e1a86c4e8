"""A maze that is learnt by starting near its goal, and further off each time that is mastered."""

import gymnasium as gym
import numpy as np

import tenon

WALLS = [
    "G....#.....",
    "####.#.###.",
    ".....#.#...",
    ".#####.#.##",
    ".......#...",
]
MOVES = (0, 1), (1, 0), (0, -1), (-1, 0)
LAST_LEVEL = 15
# Each level has cells that are new, so it has to go on exploring.
ALGORITHM = tenon.PPO(learning_rate=tenon.Linear(1e-3, 1e-4), entropy_bonus=0.02, rollout_steps=128)


def _is_free(row, column):
    return 0 <= row < len(WALLS) and 0 <= column < len(WALLS[0]) and WALLS[row][column] != "#"


def _corridor():
    """Its cells, from the goal outward."""
    cells = [(0, 0)]
    for row, column in cells:
        around = ((row + down, column + right) for down, right in MOVES)
        cells += [cell for cell in around if _is_free(*cell) and cell not in cells]
    return cells


CELLS = _corridor()


class Maze(gym.Env):
    """Only the goal pays. Each level starts further out, and some episodes where the last did."""

    observation_space = gym.spaces.Discrete(len(CELLS))
    action_space = gym.spaces.Discrete(len(MOVES))

    def __init__(self, level=LAST_LEVEL):
        self.set_level(level)

    def set_level(self, level):
        self.furthest = (len(CELLS) - 1) * level // LAST_LEVEL

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = max(self.furthest - self.np_random.integers(5), 1), 0
        return self.place, {}

    def step(self, action):
        cell = tuple(np.add(CELLS[self.place], MOVES[action]).tolist())
        self.place, self.time = CELLS.index(cell) if cell in CELLS else self.place, self.time + 1
        return self.place, float(self.place == 0), self.place == 0, self.time == 56, {}


def learn_level_by_level(agent, steps):
    def promote(metrics):
        level = 1 + metrics.get("stage", 0)
        if level < LAST_LEVEL and metrics.get("episode_return", 0) > 0.9:
            agent.set_env(env_kwargs={"level": level + 1})

    return agent.learn(steps, callback=promote)


if __name__ == "__main__":
    pupil = learn_level_by_level(tenon.Agent(Maze, ALGORITHM, env_kwargs={"level": 1}), 1e5)
    print(pupil.evaluate())
