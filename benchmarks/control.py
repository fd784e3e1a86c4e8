"""Prints the tables of docs/process-control.md: each agent beside its plant's PI controller.

python -m benchmarks.control [simulator | loop] [reactor | tank]
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tenon
from benchmarks import surge_tank
from benchmarks.speed import row, table
from tenon.tasks import reactor

SEEDS, DAY, MAX_CHANGE = range(3), 2880, 5


def hold_the_reactor(env, setpoint):
    steady = np.ones(len(env.conditions.setpoint))
    env.conditions = env.conditions._replace(
        setpoint=setpoint * steady, feed_temperature=45 * steady, feed_concentration=steady
    )
    return lambda: env.tank.temperature - setpoint


def hold_the_tank(env, setpoint):
    env.setpoints[:], env.draws[:] = setpoint, 0.03 + env.more_draw
    return lambda: env.level - setpoint


class Plant(NamedTuple):
    env: Any
    pi: Any
    setpoints: dict
    upset: dict
    """Arguments that take a disturbance far outside those of training."""
    hold: Callable
    """Holds the disturbances and the setpoint still. Returns a function that gives the error."""
    held: tuple
    sensors: tuple
    authority: float


PLANTS = {
    "reactor": Plant(
        *(reactor.Reactor, reactor.PI, {"temperature": "setpoint"}, {"warmer_feed": 15}),
        *(hold_the_reactor, (72, 76, 80), ("temperature", "feed", "valve"), 3),
    ),
    "tank": Plant(
        *(surge_tank.SurgeTank, surge_tank.PI, {0: 1}, {"more_draw": 0.06}),
        *(hold_the_tank, (1.2, 1.5, 1.8), (0, 2), 10),
    ),
}


def offset(agent, plant, kwargs):
    """The largest mean error over the last 200 of 600 steps, at three setpoints."""
    offsets = []
    for setpoint in plant.held:
        seen, _ = (env := plant.env(**kwargs)).reset(seed=0)
        error, errors = plant.hold(env, setpoint), []
        agent.reset()
        for _ in range(600):
            seen = env.step(agent.act(seen))[0]
            errors.append(error())
        offsets.append(abs(np.mean(errors[-200:])))
    return max(offsets)


def alarms(agent, plant):
    """The share of three days' steps that are unfamiliar, and of sensor faults that are at once."""
    env, false, caught = plant.env(), [], []
    for seed in range(100, 103):
        seen, _ = env.reset(seed=seed)
        agent.reset()
        for step in range(DAY):
            false.append(not agent.inspect(seen)["familiar"])
            for sensor in plant.sensors if step % 240 == 120 else ():
                for factor, code in ((0, 0), (0, -9999), (10, 0)):
                    broken = seen.copy()
                    broken[sensor] = factor * seen[sensor] + code
                    caught.append(not agent.inspect(broken)["familiar"])
            seen = env.step(agent.act(seen))[0]
    return np.mean(false), np.mean(caught)


def in_a_simulator(plant, seed):
    travel = np.mean(tenon.Agent(plant.env, plant.pi()).evaluate(5).totals["action_change"])
    settings = tenon.PPO(limits={"action_change": 1.5 * travel})
    control = {"max_change": MAX_CHANGE, "setpoints": plant.setpoints}
    agent = tenon.Agent(plant.env, settings, **control, num_envs=32, workers=0, seed=seed)
    began = time.perf_counter()
    agent.learn(3e6)
    seconds = time.perf_counter() - began
    results = tenon.compare({"pi": plant.pi(), "new": agent}, episodes=8, seed=99).evaluations
    ratios = (
        np.sum(results["new"][0].totals[key]) / np.sum(results["pi"][0].totals[key])
        for key in ("error", "action_change")
    )
    offsets = (offset(agent, plant, kwargs) for kwargs in ({}, plant.upset))
    false, caught = alarms(agent, plant)
    figures = *(f"{x:.2f}" for x in ratios), *(f"{x:.3f}" for x in offsets)
    return f"{seconds:.0f}", *figures, f"{false:.2%}", f"{caught:.0%}"


def a_week(plant, seed, act, observe):
    """Each day's error and travel. The plant is started anew each day, from the same seeds."""
    env, days = plant.env(), []
    for day in range(7):
        seen, errors, actions = env.reset(seed=7 * seed + day)[0], [], []
        for step in range(DAY):
            actions.append(act(seen, step))
            seen, reward, *flags, info = env.step(actions[-1])
            observe(seen, reward, *flags, info)
            errors.append(info["error"])
        days.append([np.sum(errors), np.abs(np.diff(actions, axis=0)).sum()])
    return np.array(days)


def in_the_loop(plant, seed, name):
    pi, env = plant.pi(), plant.env()
    control = {"max_change": MAX_CHANGE, "setpoints": plant.setpoints, "authority": plant.authority}
    place = tenon.Spaces(env.observation_space, env.action_space)
    agent = tenon.Agent(
        place, getattr(tenon, name)(gamma=0.97), baseline=plant.pi(), **control, seed=seed
    )
    ours = a_week(
        plant,
        seed,
        lambda seen, step: (step or agent.reset(), agent.explore(seen))[1],
        agent.observe,
    )
    theirs = a_week(plant, seed, lambda seen, step: (step or pi.reset(), pi(seen))[1], lambda *_: 0)
    ratios = ours / theirs
    return (f"{x:.2f}" for x in (*ratios.max(0), *ratios[-1]))


def main(*chosen):
    warnings.simplefilter("ignore", tenon.TenonWarning)
    plants = {name: x for name, x in PLANTS.items() if name in chosen} or PLANTS
    if "loop" not in chosen:
        titles = "Error", "Travel", "Offset", "Offset when upset", "False alarms", "Faults caught"
        table("Plant", "Seed", "Seconds", *titles)
        for name, plant in plants.items():
            for seed in SEEDS:
                row(name, str(seed), *in_a_simulator(plant, seed))
    if "simulator" not in chosen:
        titles = "Worst day's error", "Worst day's travel", "Last day's error", "Last day's travel"
        table("Plant", "Algorithm", "Seed", *titles)
        for name, plant in plants.items():
            for algorithm in ("TD3", "SAC"):
                for seed in SEEDS:
                    row(name, algorithm, str(seed), *in_the_loop(plant, seed, algorithm))


if __name__ == "__main__":
    main(*sys.argv[1:])
