"""Four plants whose equations other people wrote, with logs and controllers to rank on them.

Three are models of PC-Gym (Bloor et al., 2024), and the pipeline is an environment of NeoRL-2.
The sensors, schedules, rewards and controllers are added here. Keep these plants out of tuning.
They also need Gymnasium, JAX, Matplotlib, pandas and SciPy, but not the packages' other needs:

    .venv/bin/python -m pip install --no-deps --target build/plants pcgym==0.1.8 neorl2==0.0.1
    PYTHONPATH=build/plants .venv/bin/python -m benchmarks.other_plants

The second command prints the true return of every controller.
"""

import runpy
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import distribution
from types import SimpleNamespace
from typing import NamedTuple

import gymnasium
import numpy as np
import pandas as pd
from gymnasium.spaces import Box
from scipy.integrate import odeint

ROWS = 30_000


class Plant(NamedTuple):
    """A plant and its controllers. `dither` is the deviation of the noise on logged actions."""

    make: Callable
    observations: list[str]
    actions: list[str]
    disturbances: list[str]
    reward: Callable
    controller: Callable
    policies: Callable
    dither: float


@cache
def _pcgym_models():
    """Loads the models alone, since importing the package needs CasADi, Diffrax and do-mpc."""
    return runpy.run_path(str(distribution("pcgym").locate_file("pcgym/model_classes.py")))


class Equations:
    """Integrates a model of PC-Gym with LSODA, which changes method where the model is stiff."""

    tolerance = 1e-6

    def __init__(self, name, period, start, usual):
        self.model = _pcgym_models()[name](int_method="casadi")  # This branch needs only NumPy.
        self.period, self.start, self.usual = period, start, usual

    def reset(self, rng):
        """Starts near rest, under inputs that are drawn from the usual ones."""
        self.state = self.start
        for inputs in [rng.uniform(*np.transpose(self.usual))] * 30:
            self.step(inputs)
        return self.state

    def step(self, inputs):
        inputs = inputs.astype(object)  # Python's floats are several times as fast as NumPy's.
        self.state = odeint(
            lambda state, _: self.model(np.maximum(state, 0).tolist(), inputs),
            self.state,
            (0, self.period),
            rtol=self.tolerance,
            atol=self.tolerance / 10,
            mxstep=10_000,
        )[-1]
        return self.state


class Pipeline:
    """Steps NeoRL-2's pipeline, where a move of the gate reaches the outlet 19 steps later."""

    def __init__(self):
        # The wheel lacks the reward module that its environment imports.
        no_reward = SimpleNamespace(get_reward=lambda data: 0.0)
        sys.modules.setdefault("neorl2.envs.reward.pipeline_reward", no_reward)
        with warnings.catch_warnings():  # The import would silence every UserWarning for good.
            from neorl2.envs.pipline import PipelineEnv
        self.env = PipelineEnv(target_flow_rate=0, history_obs_fps=0, history_action_fps=0)

    def reset(self, rng):
        return self.env.reset(seed=int(rng.integers(2**31)))[0]

    def step(self, inputs):
        return self.env.step(inputs[:1])[0]


class PlantEnv(gymnasium.Env):
    """Adds sensors, setpoints and disturbances to a process.

    `sensors` maps a name to the index of a state and the deviation of its noise. `schedules` maps
    a name to its lowest and highest value and the deviation of its noise. The process takes the
    actions and then the scheduled values, and ignores the setpoints, which come last.
    """

    def __init__(self, process, sensors, schedules, actions, reward, steps):
        self.process, self.reward, self.steps = process(), reward, steps
        self.names, self.actions = [*sensors, *schedules], list(actions)
        self.measured = [index for index, _ in sensors.values()]
        self.ranges = [schedule[:2] for schedule in schedules.values()]
        self.deviations = [column[-1] for column in (sensors | schedules).values()]
        self.observation_space = Box(-np.inf, np.inf, (len(self.names),))
        self.action_space = Box(*np.float32(list(actions.values())).T)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng, rows = self.np_random, self.steps + 1
        holds = rng.integers(self.steps // 5, self.steps // 2, (len(self.ranges), 6))
        levels = [rng.uniform(low, high, 6) for low, high in self.ranges]
        self.schedule = np.transpose([held[:rows] for held in map(np.repeat, levels, holds)])
        self.noise = rng.normal(0, self.deviations, (rows, len(self.names)))
        self.time = 0
        return self._read(self.process.reset(rng)), {}

    def step(self, action):
        action = np.clip(np.float32(action), self.action_space.low, self.action_space.high)
        row = self.readings | dict(zip(self.actions, np.float64(action)[:, None], strict=True))
        state = self.process.step(np.concatenate([action, self.schedule[self.time]]))
        self.time += 1
        observation = self._read(state)
        reward = float(self.reward(row, self.readings)[0])
        return observation, reward, False, self.time == self.steps, {}

    def _read(self, state):
        exact = np.concatenate([state[self.measured], self.schedule[self.time]])
        observation = np.float32(exact + self.noise[self.time])
        self.readings = dict(zip(self.names, np.float64(observation)[:, None], strict=True))
        return observation


@dataclass
class PI:
    """One PI loop for each action, whose integral stops at the action's bounds.

    `errors` and `forward` are matrices that turn an observation into each loop's error and its
    feedforward, which is zero at `centre`. `offset` biases the setpoints. An integrating plant's
    last `delay` actions are subtracted from the error, which makes a Smith predictor.
    """

    errors: np.ndarray
    forward: np.ndarray
    centre: np.ndarray
    bounds: np.ndarray
    rest: np.ndarray
    kp: np.ndarray
    ki: np.ndarray
    offset: float = 0.0
    delay: int = 0

    def __post_init__(self):
        self.reset()

    def reset(self):
        self.integral, self.pending = self.rest, []

    def __call__(self, observation):
        error = self.errors @ observation + self.offset - sum(self.pending)
        self.integral = np.clip(self.integral + self.ki * error, *self.bounds)
        forward = self.forward @ (observation - self.centre)
        action = np.clip(self.integral + self.kp * error + forward, *self.bounds)
        self.pending = [action, *self.pending][: self.delay]
        return np.float32(action)


def _policies(tuned, offset, variants):
    """Varies a controller. `p`, `i` and `ff` multiply its gains, and `bias` counts offsets."""

    def vary(p=1.0, i=1.0, ff=1.0, bias=0.0, shift=0.0, delay=0):
        gains = {"kp": p * tuned.kp, "ki": i * tuned.ki, "forward": ff * tuned.forward}
        rest = tuned.rest + shift * (tuned.bounds[1] - tuned.bounds[0])
        return replace(tuned, **gains, rest=rest, offset=bias * offset, delay=delay)

    variants = variants | {
        "setpoint a little high": variants["tuned"] | {"bias": 1},
        "setpoint low": variants["tuned"] | {"bias": -2},
        "setpoint far too high": variants["tuned"] | {"bias": 4},
        "logged, setpoint low": variants["logged"] | {"bias": -3},
        "constant": {"p": 0, "i": 0, "ff": 0},
        "constant high": {"p": 0, "i": 0, "ff": 0, "shift": 0.2},
        "constant low": {"p": 0, "i": 0, "ff": 0, "shift": -0.12},
        "wrong sign": {"p": -0.2, "i": -0.1, "ff": 0},
    }
    return {name: vary(**settings) for name, settings in variants.items()}


def _plant(process, sensors, schedules, actions, reward, *, steps, loops, offset, variants, dither):
    """`loops` has each action's controlled column, resting value, gains and feedforward."""
    names = [*sensors, *schedules]
    controlled, rest, kp, ki, forward = zip(*loops, strict=True)
    errors = [{f"{name}_setpoint": 1, name: -1} for name in controlled]
    matrices = [[[row.get(name, 0) for name in names] for row in m] for m in (errors, forward)]
    centre = [0] * len(sensors) + [(low + high) / 2 for low, high, _ in schedules.values()]
    bounds = np.transpose(list(actions.values()))
    tuned = PI(*map(np.float64, (*matrices, centre, bounds, rest, kp, ki)))
    policies = partial(_policies, tuned, offset, variants)
    make = partial(PlantEnv, process, sensors, schedules, actions, reward, steps)
    columns = names, list(actions), list(schedules)
    return Plant(make, *columns, reward, lambda: policies()["logged"], policies, dither)


def _miss(row, after, name):
    return np.abs(after[name] - row[f"{name}_setpoint"])


VARIANTS = {
    "tuned": {},
    "logged": {"p": 0.2, "i": 0.2, "ff": 0},
    "no feedforward": {"ff": 0},
    "detuned": {"p": 0.55, "i": 0.5, "ff": 0},
    "very sluggish": {"p": 0.05, "i": 0.06, "ff": 0},
    "P only": {"p": 0.7, "i": 0, "ff": 0},
    "weak P only": {"p": 0.22, "i": 0, "ff": 0},
    "I only": {"p": 0, "i": 0.11, "ff": 0},
    "feedforward only": {"p": 0, "i": 0},
    "too much feedforward": {"p": 0.2, "i": 0.2, "ff": 2.5},
    "wrong feedforward": {"p": 0.5, "i": 0.5, "ff": -1},
    "too much integral": {"p": 0.3, "i": 10, "ff": 0},
    "too aggressive": {"p": 8, "i": 8},
}
PIPELINE_VARIANTS = {
    "tuned": {"p": 10, "i": 0, "delay": 19},
    "logged": {"p": 0.35, "i": 0},
    "very sluggish": {"p": 0.12, "i": 0},
    "fast P": {"i": 0},
    "ringing P": {"p": 2.2, "i": 0},
    "too aggressive": {"p": 8, "i": 0},
    "PI": {},
    "too much integral": {"i": 4},
    "slow PI": {"p": 0.35, "i": 0.7},
    "I only": {"p": 0},
    "slow predictor": {"p": 2, "i": 0, "delay": 19},
    "short predictor": {"p": 10, "i": 0, "delay": 10},
    "long predictor": {"p": 10, "i": 0, "delay": 40},
}
COLUMN_INPUTS = [(100, 180), (100, 180), (0.55, 0.65), (0.03, 0.07)]

# The bounds on actions and the ranges of setpoints are those of the packages' examples, except
# that the four tanks hold their lower levels: the upper ones of the example don't interact.
PLANTS = {
    # A step is 0.25 min. Concentrations are in mol/L, and temperatures are in K.
    "cstr": _plant(
        partial(Equations, "cstr", 0.25, (0.8, 330), [(297, 300), (348, 352), (0.98, 1.02)]),
        {"Ca": (0, 0.001), "T": (1, 0.15)},
        {"Ti": (348, 352, 0.04), "Caf": (0.98, 1.02, 0.0004), "Ca_setpoint": (0.85, 0.9, 0)},
        {"Tc": (295, 302)},
        lambda row, after: -_miss(row, after, "Ca") / 0.05,
        steps=150,
        loops=[("Ca", 300, -220, -15, {"Ca_setpoint": -60, "Ti": -0.48, "Caf": 45})],
        offset=0.004,
        variants=VARIANTS,
        dither=0,
    ),
    # A step is 1000/60 s. The lower levels are measured in m, and the pumps take volts. Each pump
    # mostly fills the other's tank through an upper one, so the plant is not minimum phase.
    "four_tank": _plant(
        partial(Equations, "four_tank", 1000 / 60, (0.141, 0.112, 0.072, 0.42), [(5, 7.5)] * 2),
        {"h1": (0, 0.0015), "h2": (1, 0.0015)},
        {"h1_setpoint": (0.1, 0.2, 0), "h2_setpoint": (0.1, 0.2, 0)},
        {"v1": (0.1, 10), "v2": (0.1, 10)},
        lambda row, after: -(_miss(row, after, "h1") + _miss(row, after, "h2")) / 0.2,
        steps=250,
        loops=[
            ("h2", 5.8, 40, 2.5, {"h1_setpoint": -8, "h2_setpoint": 27}),
            ("h1", 6.6, 40, 2.5, {"h1_setpoint": 28, "h2_setpoint": -6}),
        ],
        offset=0.01,
        variants=VARIANTS,
        dither=0,
    ),
    # A step is 0.05 h, and flows are in m³/h. Only the two outlets of ten states are measured.
    # Both flows act on X5, and the gas has a price.
    "multistage_extraction": _plant(
        partial(Equations, "multistage_extraction", 0.05, (0.4, 0.2) * 5, COLUMN_INPUTS),
        {"X5": (8, 0.002), "Y1": (1, 0.002)},
        {"X0": (0.55, 0.65, 0.001), "Y6": (0.03, 0.07, 0.0004), "X5_setpoint": (0.3, 0.4, 0)},
        {"L": (5, 500), "G": (10, 1000)},
        lambda row, after: -_miss(row, after, "X5") / 0.1 - row["G"] / 5000,
        steps=150,
        loops=[
            ("X5", 170, 700, 250, {"X5_setpoint": 900, "X0": -600}),
            ("X5", 140, -300, -80, {}),
        ],
        offset=0.01,
        variants=VARIANTS,
        dither=5,
    ),
    # The action changes the flow through the gate, which isn't measured.
    "pipeline": _plant(
        Pipeline,
        {"flow": (0, 0.7)},
        {"flow_setpoint": (50, 140, 0)},
        {"gate_move": (-1, 1)},
        lambda row, after: -_miss(row, after, "flow") / 90,
        steps=300,
        loops=[("flow", 0, 0.028, 0.0002, {})],
        offset=8,
        variants=PIPELINE_VARIANTS,
        dither=0.1,
    ),
}


def log_table(plant, seed):
    """Logs whole episodes under the logged controller. A last row repeats the last action."""
    env, controller, rng = plant.make(), plant.controller(), np.random.default_rng([seed, 1])
    low, high = env.action_space.low, env.action_space.high
    rows, episodes = [], round(ROWS / (env.steps + 1))
    for _ in range(episodes):
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        controller.reset()
        for dither in rng.normal(0, plant.dither, (env.steps, len(low))):
            action = np.clip(np.float32(controller(observation) + dither), low, high)
            rows.append([*observation, *action])
            observation = env.step(action)[0]
        rows.append([*observation, *action])
    table = pd.DataFrame(np.float64(rows), columns=plant.observations + plant.actions)
    table.insert(0, "episode", np.repeat(range(episodes), env.steps + 1))
    return table


def true_returns(plant, policy, episodes, seed):
    """Returns each episode's return. A seed gives every policy the same episodes, not the log's."""
    env, returns, rng = plant.make(), np.zeros(episodes), np.random.default_rng([seed, 2])
    for episode in range(episodes):
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        policy.reset()
        for _ in range(env.steps):
            observation, reward, *_ = env.step(policy(observation))
            returns[episode] += reward
    return returns


if __name__ == "__main__":
    for title, plant in PLANTS.items():
        means = {name: true_returns(plant, p, 10, 0).mean() for name, p in plant.policies().items()}
        print(title, pd.Series(means).sort_values().round(1).to_string(), sep="\n", end="\n\n")
