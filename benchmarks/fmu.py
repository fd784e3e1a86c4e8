"""Prints how long a step of `tenon.FMU` takes, beside a bare loop in FMPy that does the same.

python -m benchmarks.fmu

The FMU is the tests' tank, whose own step takes almost no time, so the ratio is at its worst.
"""

import tempfile
import time

import fmpy
import numpy as np

from benchmarks.speed import row, table
from tests.fmus.building import tank
from tests.fmus.tanks import task

STEPS, EPISODES, ROUNDS, PERIOD = 500, 20, 9, 0.5
ACTIONS = np.random.default_rng(0).uniform(0, 2.5, (STEPS, 1))


def bare_loop(version, folder):
    path = tank(version)
    model, kind = (
        fmpy.read_model_description(path, validate=False),
        ("Real", "Float64")[version - 2],
    )
    fmu = fmpy.instantiate_fmu(str(fmpy.extract(path, folder)), model)
    read, write = getattr(fmu, f"get{kind}"), getattr(fmu, f"set{kind}")
    references = {x.name: [x.valueReference] for x in model.modelVariables}
    valve, level = references["valve"], references["tank.level"]

    def episode():
        fmu.instantiate()
        fmu.enterInitializationMode()
        fmu.exitInitializationMode()
        total = 0.0
        for step, action in enumerate(ACTIONS):
            write(valve, action)
            fmu.doStep(step * PERIOD, PERIOD)
            observation = np.array(read(level))
            total += -abs(observation[0] - 2) - 0.01 * action[0]
        return total

    return episode


def through_tenon(version):
    env = task(tank(version), period=PERIOD, episode_steps=STEPS)

    def episode():
        env.reset()
        return sum(env.step(action)[1] for action in ACTIONS)

    return episode


def microseconds(episode):
    began = time.perf_counter()
    for _ in range(EPISODES):
        episode()
    return (time.perf_counter() - began) / (EPISODES * STEPS) * 1e6


def main():
    table("FMI", "Bare FMPy (µs)", "tenon.FMU (µs)", "Ratio")
    for version in (2, 3):
        with tempfile.TemporaryDirectory() as folder:
            loops = bare_loop(version, folder), through_tenon(version)
            assert np.isclose(*(each() for each in loops))
            bare, ours = np.median([[*map(microseconds, loops)] for _ in range(ROUNDS)], axis=0)
        row(str(version), f"{bare:.1f}", f"{ours:.1f}", f"{ours / bare:.2f}")


if __name__ == "__main__":
    main()
