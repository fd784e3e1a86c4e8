"""Fits models to logs, trains in them, and prints the tables of docs/models.md.

    python -m benchmarks.models reactor building ranking [--seeds 0 1 2]
    python -m benchmarks.models tanks --tanks cascaded_tanks.csv
    python -m benchmarks.models scale
    PYTHONPATH=build/plants python -m benchmarks.models others

benchmarks/other_plants.py says how to install the last one's plants. Results are kept in
runs/models, so it goes on where it stopped. Delete that folder after a change to the code.
"""

import argparse
import json
import resource
import sys
import time
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import tenon
from benchmarks import reactor as in_the_reactor
from benchmarks.speed import row, table
from tenon.tasks.building import Building, schedule
from tenon.tasks.building.plant import COMFORT, HIGHEST, LOWEST
from tenon.tasks.reactor import PI, Reactor

FOLDER = Path("runs/models")


class Played:
    """An agent as a controller with `reset`."""

    def __init__(self, agent):
        self.reset, self._act = agent.reset, agent.act

    def __call__(self, observation):
        return self._act(observation)


def controller(policy):
    return Played(policy) if isinstance(policy, tenon.Agent) else policy


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def trained(model, seed, steps, limits=None, **control):
    return tenon.Agent(model, tenon.APG(limits=limits), seed=seed, **control).learn(steps)


def reactor_log(seed, days=30):
    return tenon.Demonstrations.from_table(
        in_the_reactor.log_table(seed, days),
        time="stamp",
        observations=in_the_reactor.READINGS,
        actions=["position"],
        reward=lambda row, after: -abs(after["temperature"] - row["setpoint"]),
        bounds={"position": (0, 100)},
        quiet=True,
    )


def reactor_model(log, seed):
    costs = {"hot": lambda row, after: after["temperature"] > 82}
    return tenon.DynamicsModel.fit(log, disturbances=["setpoint", "feed"], costs=costs, seed=seed)


def reactor(seed):
    model, fitting = timed(reactor_model, reactor_log(seed), seed)
    limits = {"hot": 0, "action_change": 200}
    agent, training = timed(trained, model, seed, 5e6, limits, max_change=5)
    own, pi = (
        in_the_reactor.trial("raw", "position", 3, seed, x).mean(0) for x in (agent.act, None)
    )
    figures = (f"{x:.2f} ({y:.2f})" for x, y in zip(own, pi, strict=True))
    return [[*figures, f"{fitting:.0f}", f"{training:.0f}"]]


def columns_of(seen):
    """The building's readings as a trend log names them."""
    return {
        f"{key} {n + 1}" if np.size(values) > 1 else key: float(value)
        for key, values in seen.items()
        for n, value in enumerate(np.ravel(values))
    }


def building_days(act, episodes, seed):
    """Yields a row for each step, and one for each episode's last observation."""
    env = Building()
    for episode in range(episodes):
        (seen, _), is_over = env.reset(seed=seed + episode), False
        while not is_over:
            water, air = action = act(seen, env._time == 0)
            own = columns_of(seen) | {"episode": episode, "water": water, "supply air": air}
            seen, _, _, is_over, info = env.step(action)
            yield own | {"saving": -info["cost"], "discomfort": info["discomfort"]}
        yield own | columns_of(seen) | {"saving": 0, "discomfort": 0}


def discomfort(row, after):
    total = 0
    for zone in range(1, 6):
        felt = (after[f"air_temperature {zone}"] + after[f"wall_temperature {zone}"]) / 2
        outside = np.maximum(np.maximum(COMFORT[0] - felt, felt - COMFORT[1]), 0)
        total += row[f"occupants {zone}"] * outside / 4
    return total


@cache
def building_table(seed):
    rng = np.random.default_rng(seed)

    def varied(seen, _):
        return (schedule(seen) + rng.normal(0, [8, 2.5])).clip(LOWEST, HIGHEST)

    return pd.DataFrame(building_days(varied, 240, 1000 * (seed + 1)))


def building_log(seed):
    return tenon.Demonstrations.from_table(
        building_table(seed),
        episode="episode",
        observations=list(columns_of(Building().reset(seed=0)[0])),
        actions=["water", "supply air"],
        reward="saving",
        quiet=True,
    )


def building_model(log, seed):
    names = columns_of(Building().reset(seed=0)[0])
    outside = [x for x in names if not x.startswith(("air_", "wall_"))]
    return tenon.DynamicsModel.fit(
        log, disturbances=outside, costs={"discomfort": discomfort}, seed=seed
    )


def building_totals(agent=None):
    """The cost and the discomfort in 200 unseen episodes. Without an agent, the schedule plays."""

    def act(seen, is_first):
        if agent and is_first:
            agent.reset()
        return agent.act(list(columns_of(seen).values())) if agent else schedule(seen)

    totals = pd.DataFrame(building_days(act, 200, 0))[["saving", "discomfort"]].sum()
    return np.abs(totals.to_numpy()) / 200


def building(seed):
    model, fitting = timed(building_model, building_log(seed), seed)
    logged = building_table(seed).groupby("episode")["discomfort"].sum().mean()
    agent, training = timed(trained, model, seed, 9e6, {"discomfort": logged})
    usual = building_totals()
    figures = (f"{x:.2f} ({y:.2f})" for x, y in zip(building_totals(agent), usual, strict=True))
    return [[*figures, f"{fitting:.0f}", f"{training:.0f}"]]


def tanks(seed):
    rig = pd.read_csv(given().tanks)
    fitted, tested = (
        tenon.Demonstrations([{"observations": rig[f"y{x}"], "actions": rig[f"u{x}"]}])
        for x in ("Est", "Val")
    )
    model, fitting = timed(tenon.DynamicsModel.fit, fitted, seed=seed)
    errors = (model.simulate(tested)[0] - rig["yVal"])[50:]
    return [[f"{np.sqrt((errors**2).mean()):.3f}", f"{fitting:.0f}"]]


def scale(seed):
    rows = []
    for days in (35, 350):
        log = reactor_log(seed, days)
        in_the_reactor.log_table.cache_clear()
        _, fitting = timed(reactor_model, log, seed)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        rows.append([f"{log.steps:,}", f"{fitting:.0f}", f"{peak:.2f}"])
    return rows


def judged(model, policies, truth, first):
    """Returns how well the model ranks the policies, and how its intervals fare, as table cells."""
    comparison = tenon.compare({first: policies[first]} | policies, env=model)
    names = [x for x in policies if x != first]
    said = np.array([comparison.difference(x, first) for x in names])
    real = np.array([truth[x] - truth[first] for x in names])
    is_inside, is_told = (said[:, 1] <= real) & (real <= said[:, 2]), np.isfinite(said[:, 1])
    for name, own, difference in zip(names, said, real, strict=True):
        print(f"{name}: {difference:.1f}, and the model says {own.round(1)}", file=sys.stderr)
    return [
        f"{spearmanr([0, *said[:, 0]], [0, *real]).statistic:.2f}",
        f"{is_inside.sum()} of {len(names)}",
        f"{is_inside[is_told].sum()} of {is_told.sum()}",
        f"{((said[:, 1] > 0) & (real < 0)).sum()}",
    ], dict(zip(names, said, strict=True))


class Tuned(PI):
    """The reactor's PI controller on a vector of readings, with an offset on its setpoint."""

    def __init__(self, gain=2.0, reset_time=14.0, offset=0.0):
        super().__init__(gain=gain, reset_time=reset_time)
        self._offset = np.float32([0, offset, 0, 0])

    def __call__(self, seen):
        readings = (seen + self._offset)[:, None]
        return super().__call__(dict(zip(in_the_reactor.READINGS, readings, strict=True)))


def return_on_the_reactor(policy, steps, days=12):
    env, total = in_the_reactor.Columns(Reactor(24 * days), in_the_reactor.READINGS), 0.0
    seen, _ = env.reset(seed=in_the_reactor.TRIAL_SEED)
    policy.reset()
    for _ in range(days * in_the_reactor.DAY):
        setpoint, seen = seen[1], env.step(policy(seen))[0]
        total -= abs(seen[0] - setpoint)
    return total * steps / (days * in_the_reactor.DAY)


def ranking(seed):
    """Judges retuned PI controllers on the reactor, and offline agents with and without caution."""
    log = reactor_log(seed)
    model = reactor_model(log, seed)
    tunings = product((0.5, 1, 2, 3, 4.5), (5, 14, 40))
    policies = {f"PI {x} {y}": Tuned(x, y) for x, y in tunings}
    policies |= {f"offset {x}": Tuned(offset=x) for x in (-2, 0.5, 1)}
    reckless = tenon.TD3(data=log, linear_prior=False, leeway=None, cloning_weight=1e-3)
    for name, settings in {
        "IQL": tenon.IQL(log),
        "TD3": tenon.TD3(data=log),
        "runaway": reckless,
    }.items():
        policies[name] = tenon.Agent(log.spaces, settings, seed=seed).learn(1e5)
    truth = {
        x: return_on_the_reactor(controller(y), model.episode_steps) for x, y in policies.items()
    }
    cells, said = judged(model, policies, truth, "PI 2 14")
    return [[*cells, f"{truth['runaway']:.0f}", "{1:.0f} to {2:.0f}".format(*said["runaway"])]]


def another_plant(name, seed):
    from benchmarks.other_plants import PLANTS, log_table, true_returns

    plant = PLANTS[name]
    space = plant.make().action_space
    log = tenon.Demonstrations.from_table(
        log_table(plant, seed),
        episode="episode",
        observations=plant.observations,
        actions=plant.actions,
        reward=plant.reward,
        bounds=dict(zip(plant.actions, np.c_[space.low, space.high].tolist(), strict=True)),
        quiet=True,
    )
    model, fitting = timed(tenon.DynamicsModel.fit, log, disturbances=plant.disturbances, seed=seed)
    agent, training = timed(trained, model, seed, 2e6)
    policies = plant.policies() | {"APG": agent}
    truth = {x: true_returns(plant, controller(y), 100, seed).mean() for x, y in policies.items()}
    cells, said = judged(model, policies, truth, "logged")
    gain = f"{truth['logged']:.1f} to {truth['APG']:.1f}"
    verdict = "{:+.1f} ({:.1f} to {:.1f})".format(*said["APG"])
    return [[name, gain, verdict, *cells, f"{fitting:.0f}", f"{training:.0f}"]]


TIMES = "Fitting, s", "Training, s"
JUDGED = "Rank correlation", "Inside the interval", "Of the finite ones", "Wrongly called better"
TABLES = {
    reactor: ("Error, K", "Time over 82, %", "Travel, % an hour", *TIMES),
    building: ("Energy cost", "Discomfort", *TIMES),
    ranking: (*JUDGED, "The runaway's return", "Its interval"),
    tanks: ("Simulation error, V", "Fitting, s"),
    scale: ("Rows", "Fitting, s", "Peak memory, GB"),
}


def result(measure, *arguments):
    record = FOLDER / f"{' '.join(map(str, (measure.__name__, *arguments)))}.json"
    if not record.exists():
        rows = measure(*arguments)
        FOLDER.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(rows))
    return json.loads(record.read_text())


@cache
def given():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tanks", type=Path, help="the data of doi:10.4121/12960104, as CSV")
    return parser.parse_args()


def main():
    words, seeds = given().words, given().seeds
    for measure in (x for x in TABLES if x.__name__ in words):
        table("Seed", *TABLES[measure])
        for seed in seeds[:1] if measure is scale else seeds:
            for cells in result(measure, seed):
                row(str(seed), *cells)
    if "others" in words:
        from benchmarks.other_plants import PLANTS

        table("Seed", "Plant", "Return", "The comparison's gain", *JUDGED, *TIMES)
        for seed in seeds:
            for name in [x for x in PLANTS if x in words] or PLANTS:
                row(str(seed), *result(another_plant, name, seed)[0])


if __name__ == "__main__":
    main()
