"""Tunes the building's schedule.

python -m benchmarks.building
"""

import itertools

import numpy as np
from scipy.optimize import differential_evolution

from tenon.tasks.building import Building, plant
from tenon.tasks.building.conditions import STEPS_A_DAY, Conditions
from tenon.tasks.building.timetable import Timetable, season_of

WATER, AIR = zip(plant.LOWEST, plant.HIGHEST, strict=True)
RANGES = Timetable(WATER, WATER, AIR, AIR, (0, 12), (0, 12), (8, 24))
TUNING_EPISODES = 128


def episodes_in(season):
    env = Building()
    for seed in itertools.count():
        if season_of(env.reset(seed=seed)[0]["month"]) == season:
            yield env.temperatures, env.conditions


def mean_losses(season):
    """A function of timetables `[field, candidate]`, which all meet the same weather."""
    starts, drawn = zip(*itertools.islice(episodes_in(season), TUNING_EPISODES), strict=True)
    conditions = Conditions(*(np.stack(column, axis=1) for column in zip(*drawn, strict=True)))

    def loss(candidates):
        timetable, total = Timetable(*candidates[..., None, None]), 0
        temperatures = np.tile(starts, (candidates.shape[1], 1, 1))
        for now in map(conditions.at, range(3 * STEPS_A_DAY)):
            setpoints = timetable.setpoints(now.weekday, now.hour)
            temperatures, _, meters = plant.stepped(temperatures, setpoints, now)
            total -= meters.reward()
        return total.mean((1, 2))

    return loss


def tuned(season):
    loss = mean_losses(season)
    search = {"popsize": 5, "maxiter": 80, "tol": 2e-4, "polish": False, "rng": 0}
    best = differential_evolution(loss, RANGES, vectorized=True, updating="deferred", **search).x
    # A step begins on a quarter of an hour.
    return Timetable(*best[:4].round(1).tolist(), *(np.ceil(4 * best[4:]) / 4).tolist())


if __name__ == "__main__":
    for season in range(4):
        print(tuned(season), flush=True)
