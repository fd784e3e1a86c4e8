"""A small plant whose every figure is known, and a model of it."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import tenon
from tenon.dynamics.rows import Rows
from tenon.dynamics.spaces import columns_of
from tenon.dynamics.structure import Structure

GAIN, DEAD_TIME, POLE, NOISE = 0.5, 2, 0.8, 0.02
READINGS, DISTURBANCES = ["level", "target", "inflow"], ["target", "inflow"]
SAVED = Path(__file__).parents[1] / "fixtures/models/format-10.model"
"""It holds `fit(log_of(table()), costs={"high": high}, episode_steps=60)`."""


def reward(row, after):
    return -np.abs(after["level"] - row["target"])


def high(row, after):
    return after["level"] > 5.5


class PI:
    def __init__(self, gain=0.3, offset=0.0):
        self.gain, self.offset = gain, offset
        self.reset()

    def reset(self):
        self.pump, self.error = 8.0, 0.0

    def __call__(self, seen):
        error = seen[1] + self.offset - seen[0]
        self.pump = np.clip(self.pump + self.gain * (error - self.error + 0.25 * error), 0, 20)
        self.error = error
        return np.float32([self.pump])


def table(rows=3000, seed=0, controller=None, moves_target=True):
    rng, controller = np.random.default_rng(seed), controller or PI()
    targets = np.repeat(rng.uniform(4, 6, rows), 50) if moves_target else np.full(rows, 5.0)
    inflows, noise = np.repeat(rng.uniform(0.5, 1.5, rows), 37), rng.normal(0, NOISE, rows)
    level, pumps, logged = 5.0, [8.0] * DEAD_TIME, []
    for target, inflow, error in zip(targets, inflows, noise, strict=False):
        seen = np.float32([level + error, target, inflow])
        pumps.append(float(controller(seen)[0]))
        logged.append([*seen, pumps[-1]])
        level = POLE * level + (1 - POLE) * (GAIN * pumps[-1 - DEAD_TIME] + inflow)
    return pd.DataFrame(logged, columns=[*READINGS, "pump"])


def log_of(frame, observations=READINGS, actions=("pump",), **options):
    options = {"reward": reward, "bounds": {actions[0]: (0, 20)}} | options
    return tenon.Demonstrations.from_table(
        frame, observations=observations, actions=list(actions), quiet=True, **options
    )


def fit(log, disturbances=DISTURBANCES, **options):
    return tenon.DynamicsModel.fit(log, disturbances=disturbances, **options)


def unfitted(log, disturbances=DISTURBANCES):
    """The rows, the columns and the structure, which take no training."""
    columns = columns_of(log)
    rows = Rows.of(log, columns).folded(60, np.random.default_rng(0))
    places = sorted(int(columns.places[name]) for name in disturbances)
    return rows, columns, Structure.of(rows, columns, places)


@cache
def saved():
    return tenon.DynamicsModel.load(SAVED, reward=reward, costs={"high": high})


def true_return(controller, steps=60):
    controller.reset()
    frame = table(20_000, seed=1, controller=controller)
    return steps * -np.abs(frame["level"].to_numpy()[1:] - frame["target"].to_numpy()[:-1]).mean()
