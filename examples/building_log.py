"""Writes the trend log that the bundled building would leave, with its schedule's setpoints varied.

python examples/building_log.py building.csv
"""

import sys

import numpy as np
import pandas as pd

import tenon
from tenon.tasks.building import Building, schedule

plant = tenon.Spaces(Building().observation_space, Building().action_space)


def varied_schedule(observation, rng):
    setpoints = schedule(observation) + rng.normal(0, [8, 2.5])
    return setpoints.clip([310, 285], [355, 300])


def write(path, episodes=240):
    """Three days at a time, with a day's gap after each."""
    rows, played = [], tenon.Agent(Building, varied_schedule).record(episodes, seed=1000)
    for number, episode in enumerate(played):
        first = pd.Timestamp("2023-01-01") + pd.Timedelta(days=4 * number)
        steps = zip(episode["observations"], episode["actions"], episode["rewards"], strict=False)
        for step, (seen, (water, air), reward) in enumerate(steps):
            row = {"time": first + pd.Timedelta(minutes=15 * step)}
            for key, values in seen.items():
                names = [f"{key} {x + 1}" for x in range(values.size)] if values.size > 1 else [key]
                row |= dict(zip(names, np.ravel(values), strict=True))
            rows.append(row | {"water": water, "supply air": air, "reward": reward})
    pd.DataFrame(rows).to_csv(path, index=False)


if __name__ == "__main__":
    write(sys.argv[1])
