"""The task that the tests set in the tank, and its solution by hand."""

import numpy as np

import tenon
from tests.fmus.building import tank

LEVEL = "tank.level"


def reward(row, after):
    return -abs(after[LEVEL] - 2) - 0.01 * row["valve"]


def task(path=None, **changes):
    usual = {"observations": [LEVEL], "actions": {"valve": (0, 2.5)}, "reward": reward}
    return tenon.FMU(path or tank(), **usual | {"period": 0.5, "episode_steps": 16} | changes)


def level_after(level, inflow, span=0.5, area=1):
    return inflow + (level - inflow) * np.exp(-span / area)


def rule(observation):
    return np.clip(2 + 1.5 * (2 - observation[:1]), 0, 2.5)
