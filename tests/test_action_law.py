"""Every action is in its space, mask and budget, or comes with an error or a status."""

import warnings
from typing import NamedTuple

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tenon
from tenon import TenonError, TenonWarning
from tests.environments import Scripted
from tests.export.test_export import shaken
from tests.exports import UNTOUCHED, Exports, needs_a_compiler
from tests.support import NAMES, OFF_POLICY

ROWS = 48
OBSERVATIONS = {
    "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
    # Scaled by these bounds, a value that `act` accepts can overflow.
    "narrow": spaces.Box(0, 1e-25, (2,)),
    "float64": spaces.Box(-9, 9, (2,), np.float64),
    "float16": spaces.Box(-9, 9, (2,), np.float16),
    "int64": spaces.Box(-9, 9, (2,), np.int64),
    "uint64": spaces.Box(0, 9, (2,), np.uint64),
    "bytes": spaces.Box(0, 255, (2,), np.uint8),
    "bools": spaces.Box(0, 1, (2,), bool),
    "choice": spaces.Discrete(3, start=1),
    "choices": spaces.MultiDiscrete([2, 3], start=[-1, 5]),
    "flags": spaces.MultiBinary(2),
}
ACTIONS = {
    "choice": spaces.Discrete(4, start=1),
    "choices": spaces.MultiDiscrete([2, 3]),
    "flags": spaces.MultiBinary(2),
    "ordinal": spaces.Box(5, 24, (1,), np.int32),
    "shares": spaces.Box(0.1, 0.7, (2,)),
    "rounded": spaces.Box(10, 5000, (1,), np.int16),
    "count": spaces.Box(3, np.inf, (1,), np.int32),
    "large count": spaces.Box(3, np.inf, (1,), np.int64),
    "positive": spaces.Box(1, np.inf, (1,), np.float16),
    "free": spaces.Box(-np.inf, np.inf, (1,)),
}
OPTIONS = {"choice": [4], "choices": [2, 3], "flags": [2, 2], "ordinal": [20]}
LOWS = {"choice": 1, "choices": 0, "flags": 0, "ordinal": 5}
WEIGHTS = {"choice": 1, "choices": 0.3, "flags": 2, "ordinal": 1, "shares": 3}


class Case(NamedTuple):
    algorithm: str
    observations: list[str]
    actions: list[str]
    mask: str | None = None
    budget: str | None = None
    memory: str | None = None
    frame_stack: int | None = None
    normalizes: bool = True
    seed: int = 0

    @property
    def options(self):
        return [n for name in self.actions for n in OPTIONS.get(name, [])]

    @property
    def weights(self):
        return {x: WEIGHTS[x] for x in self.actions if x in WEIGHTS}

    def agent(self):
        seen = {name: OBSERVATIONS[name] for name in self.observations}
        seen |= {"room": spaces.Box(0, 40, ())} if self.budget else {}
        size = sum(self.options)
        seen |= {"action_mask": spaces.MultiBinary(size)} if self.mask == "observation" else {}
        space = spaces.Dict(list(seen.items()))
        space.seed(0)
        first = {"action_mask": np.ones(size, np.int8), "room": 2 if self.budget == "exact" else 40}
        env = Scripted(
            space,
            spaces.Dict([(name, ACTIONS[name]) for name in self.actions]),
            observe=lambda _: {key: first.get(key, x) for key, x in space.sample().items()},
            info=lambda _: {"action_mask": first["action_mask"]} if self.mask == "info" else {},
        )
        own = {"memory": self.memory, "memory_size": 4} if self.memory else {}
        own |= {"buffer_size": 1000} if self.algorithm in OFF_POLICY else {}
        algorithm = getattr(tenon, self.algorithm)(
            hidden=(8,),
            activation="relu",
            frame_stack=self.frame_stack,
            normalize_observations=self.normalizes,
            **own,
        )
        budget = self.budget and tenon.Budget(self.weights, "room", exact=self.budget == "exact")
        return shaken(tenon.Agent(env, algorithm, budget=budget, progress=False), self.normalizes)

    def assert_allowed(self, action, inputs):
        """Goes by Gymnasium's own test, and by the definitions of a mask and a budget."""
        self.assert_in_the_space(action)
        if self.mask:
            mask = inputs["mask" if self.mask == "info" else "observation/action_mask"]
            chosen = [n for x in self.actions if x in LOWS for n in np.ravel(action[x]) - LOWS[x]]
            assert mask[np.cumsum(self.options) - self.options + chosen].all(), (action, inputs)
        if self.budget:
            load = sum(w * np.sum(action[x], dtype=float) for x, w in self.weights.items())
            over = load - float(inputs["observation/room"])
            assert (abs(over) if self.budget == "exact" else over) < 1e-4, (action, inputs)

    def assert_in_the_space(self, action):
        for name in self.actions:
            value = np.asarray(action[name]).astype(ACTIONS[name].dtype)
            assert np.isfinite(value).all()
            assert ACTIONS[name].contains(value), (name, action)


@st.composite
def cases(draw):
    def some(names):
        return draw(st.lists(st.sampled_from(list(names)), min_size=1, max_size=2, unique=True))

    case = Case(draw(st.sampled_from(NAMES)), some(OBSERVATIONS), some(ACTIONS))
    budgets = [None, "at most"] if case.weights else [None]
    if case.algorithm == "DQN" and len(case.actions) > 1:
        budgets = [None]
    elif case.algorithm != "DQN" and list(case.weights) == ["shares"]:
        budgets.append("exact")
    return case._replace(
        mask=draw(st.sampled_from([None, "info", "observation"])) if case.options else None,
        budget=draw(st.sampled_from(budgets)),
        memory=draw(st.sampled_from([None, "gru", "lstm"])),
        frame_stack=draw(st.sampled_from([None, 2])),
        normalizes=draw(st.booleans()),
        seed=draw(st.integers(0, 2**16)),
    )


def hostile(dtype, rng):
    if dtype.kind == "f":
        most = np.finfo(dtype).max
        values = [np.nan, np.inf, most, *(min(x, float(most)) for x in (1e15, 9e14, 9e14, 1e9))]
        return rng.choice(values) * rng.choice([-1, 1])
    if dtype.kind == "b":
        return rng.integers(2)
    ends = np.iinfo(dtype)
    return [ends.min, ends.max, 2, 9, min(ends.max, 10**14)][rng.integers(5)]


def inputs_for(case, space, rng):
    """Valid inputs, but that half of the rows have one hostile number, and masks are random."""
    space.seed(case.seed)
    rows = [space.sample() for _ in range(ROWS)]
    inputs = {f"observation/{key}": np.array([row[key] for row in rows]) for key in space}
    if case.budget:
        inputs["observation/room"] *= rng.choice([1, 0.1], ROWS).astype(np.float32)
    if case.mask:
        masks = rng.random((ROWS, sum(case.options))) < rng.choice([0.3, 0.8], (ROWS, 1))
        masks[-1] = False
        inputs |= (
            {"mask": masks} if case.mask == "info" else {"observation/action_mask": np.int8(masks)}
        )
    for row in range(0, ROWS, 2):
        batch = inputs[rng.choice(list(inputs))].reshape(ROWS, -1)
        batch[row, rng.integers(batch.shape[1])] = hostile(batch.dtype, rng)
    return inputs


def row_of(batches, row):
    return {name.removeprefix("action/"): batch[row] for name, batch in batches.items()}


def attempt(case, call, inputs):
    """Returns whether the call gave an action, which must then be allowed."""
    seen = {name.removeprefix("observation/"): x for name, x in inputs.items() if "/" in name}
    try:
        action = call(seen, inputs.get("mask"))
    except TenonError:
        return False
    case.assert_allowed(action, inputs)
    return True


def check_the_export(case, run, inputs, state):
    """Returns the outputs."""
    outputs = run(inputs | state)
    assert set(outputs["status"].tolist()) <= {0, 2}
    for row, is_sound in enumerate(outputs["status"] == 0):
        action = row_of(outputs, row)
        if is_sound:
            case.assert_allowed(action, row_of(inputs, row))
            assert np.isfinite(action.get("next_state", 0)).all()
            continue
        if state:
            assert_array_equal(action["next_state"], state["state"][row])
        if run.__name__ == "c":
            assert all(set(action[name].tobytes()) == {UNTOUCHED} for name in case.actions)
        else:
            case.assert_in_the_space(action)
    return outputs


def check(case):
    agent, rng = case.agent(), np.random.default_rng(case.seed)
    inputs, exports = inputs_for(case, agent.observation_space, rng), Exports(agent)

    def act(seen, mask):
        agent.reset()
        return agent.act(seen, mask=mask)

    def predict(seen, mask):
        return agent.predict(seen, action_masks=mask)[0]

    def explore(seen, mask):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "explore came twice", TenonWarning)
            return agent.explore(seen, mask=mask)

    rows = [row_of(inputs, row) for row in range(ROWS)]
    has_acted = np.array([attempt(case, act, row) for row in rows])
    assert has_acted.any()
    for row in rows:
        attempt(case, predict, row)
        attempt(case, explore, row)

    size = exports.inputs.get("state")
    for run in exports.onnx, exports.c:
        state = {"state": np.zeros((ROWS, *size), np.float32)} if size else {}
        outputs = check_the_export(case, run, inputs, state)
        is_sound = outputs["status"] == 0
        # Runtimes may differ in which huge numbers overflow.
        is_tame = np.arange(ROWS) % 2 == 1
        assert_array_equal(is_sound[is_tame], has_acted[is_tame])
        assert not (is_sound & ~has_acted).any()
        if size:
            good = np.full(ROWS, np.flatnonzero(is_sound & is_tame)[:1].sum())
            then, state = {x: y[good] for x, y in inputs.items()}, outputs["next_state"].copy()
            is_recovered = check_the_export(case, run, then, {"state": state})["status"] == 0
            assert is_recovered.all() or not is_sound[good].all()
            for row in state:
                row[rng.integers(len(row))] = hostile(row.dtype, rng)
            statuses = check_the_export(case, run, then, {"state": state})["status"]
            assert (statuses[~np.isfinite(state).all(1)] == 2).all()


def drawing(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


@needs_a_compiler
@drawing(2)
@given(cases())
@example(Case("PPO", ["narrow"], ["ordinal", "count"], "info", frame_stack=2, normalizes=False))
@example(Case("SAC", ["choices"], ["choice", "shares"], "observation", "at most", "gru", 2))
def test_every_action_is_allowed_or_comes_with_an_error_or_a_status(case):
    check(case)


@pytest.mark.slow
@needs_a_compiler
@drawing(50)
@given(cases())
def test_that_holds_for_many_more_policies(case):
    check(case)
