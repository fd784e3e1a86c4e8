import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from tenon.tasks.market import Market
from tests.environments import Scripted
from tests.support import command


class Tank(gym.Env):
    """It is sound, but for the fault that it is asked to have."""

    observation_space = spaces.Dict(
        level=spaces.Box(0, 9, (2,)), label=spaces.Text(2, charset="ab")
    )
    action_space = spaces.Discrete(3)

    def __init__(self, fault=None):
        self.fault, self.wear = fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed={"reset": None, "one seed": 0}.get(self.fault, seed))
        self.level, self.time = self.np_random.uniform(0, 1, 2).astype(np.float32), 0
        return self._shown()

    def step(self, action):
        self.time += 1
        rng = np.random if self.fault == "step" else self.np_random
        self.level = np.float32([rng.random(), action])
        if self.time == 7:
            self.level[1] = {"high": 9.000001, "void": np.nan}.get(self.fault, action)
        reward = {"huge": np.inf, "flat": 0.0}.get(self.fault, float(action))
        reward += random.random() if self.fault == "luck" else 0
        self.wear += self.fault == "wear"
        reward += self.wear
        observation, info = self._shown()
        return observation, reward, False, self.time == 9 and self.fault != "endless", info

    def action_masks(self):
        return self.mask | np.int8(self.fault == "two masks" and self.time == 5)

    def _shown(self):
        self.mask = mask = np.int8(
            [0, 0, 0] if self.fault == "stuck" and self.time == 4 else [1, 1, 0]
        )
        info = {} if self.fault == "no mask" and self.time == 3 else {"action_mask": mask}
        label = "c" if self.fault == "letter" and self.time == 6 else "ab"
        return {"level": self.level.copy(), "label": label}, info


class Forgetful(Market):
    def step(self, action):
        mover, owed = self.agent_selection, self._cumulative_rewards[self.agent_selection]
        super().step(action)
        if mover in self._cumulative_rewards:
            self._cumulative_rewards[mover] += owed


@pytest.fixture(autouse=True)
def a_few_episodes(monkeypatch):
    """So that a test can allow all the time that a busy machine needs."""
    monkeypatch.setattr("tenon.checking.examination._MOST_EPISODES", 2)
    monkeypatch.setattr("tenon.checking.examination.DEFAULT_MAX_STEPS", 50)


def checked(capsys, line):
    code = command(f"check {line}")
    return code, " ".join(capsys.readouterr().out.split())


def test_a_sound_environment_is_described(capsys):
    code, text = checked(capsys, f"--env {__file__}:Tank --seconds 99 --alg dqn")
    assert code == 0
    assert "observation['level']: numbers of shape (2,), flattened" in text
    assert "action: 1 x 3 options, enumerated masks: from info['action_mask']" in text
    assert "steps a second" in text
    assert "episodes of 9 to 9 steps" in text
    assert "checker" not in text


@pytest.mark.parametrize(
    ("fault", "kind", "symptom", "remedy"),
    [
        ("high", "warning", "['level'][1] is outside its space: 9.000001 is above 9.0", "Widen"),
        ("letter", "warning", "['label'] is outside its space: 'c'", "Widen"),
        ("reset", "warning", "reset ignores its seed", "super().reset(seed=seed)"),
        ("step", "warning", "global generator of np.random.", "from that generator"),
        ("luck", "warning", "global generator of random.", "from that generator"),
        ("wear", "warning", "state outlives a reset", "from that generator"),
        ("endless", "warning", "had not ended after 50 steps", "TimeLimit"),
        ("void", "problem", "but nan at [1] came", "must be finite"),
        ("huge", "problem", "The reward is inf", "Return a finite number"),
        ("one seed", "problem", "alike for every seed", "the seed that it is given"),
        ("two masks", "problem", "The masks disagree", "give only one"),
        ("no mask", "problem", "is missing, but came before", "from every step"),
        ("stuck", "problem", "no legal option", "Allow at least one"),
    ],
)
def test_a_fault_is_told_once_with_its_remedy(capsys, fault, kind, symptom, remedy):
    code, text = checked(capsys, f"--env {__file__}:Tank --env-kwargs 'fault={fault}' --seconds 99")
    _, finding = text.split(f"{kind}:")
    assert code == (kind == "problem")
    assert symptom in finding
    assert remedy in finding


class Colourful(Scripted):
    def __init__(self):
        gym.logger.warn("a yellow one")
        super().__init__(reward=lambda env, action: env.time < 3 or getattr(env, "\x1b[31mred"))


@pytest.mark.filterwarnings("default")
def test_no_escape_code_is_passed_on(capsys):
    assert command(f"check --env {__file__}:Colourful") == 1
    text = "".join(capsys.readouterr())
    assert "note: a yellow one" in text
    assert "\x1b" not in text


def two_sensors():
    inner = spaces.Sequence(spaces.Box(0, 0.1, (), np.float64))
    space = spaces.Dict(t1=inner, t2=inner, t3=inner)
    return Scripted(space, observe=lambda _: {"t1": (0.1, 0.2), "t2": (-1,), "t3": (0.1,)})


def test_each_leaf_outside_its_space_is_named(capsys):
    _, text = checked(capsys, f"--env {__file__}:two_sensors --seconds 0.1")
    assert [each.split("'")[-2] for each in text.split(" is outside its space")[:-1]] == [
        "t1",
        "t2",
    ]


def test_rewards_that_give_nothing_to_go_by_are_a_note(capsys):
    code, text = checked(capsys, f"--env {__file__}:Tank --env-kwargs fault=flat --seconds 99")
    assert code == 0
    assert "note: Every episode of random play had the same return" in text


def test_rewards_of_turns_must_add_up(capsys):
    code, text = checked(capsys, f"--env {__file__}:Forgetful --seconds 99")
    assert code == 0
    assert "but last() gives" in text
    assert "PettingZoo's checker stops" in text


def vector():
    return gym.make_vec("CartPole-v1", 2)


@pytest.mark.parametrize(
    "env",
    [
        *("tenon/Building-v0", "tenon/Market-v0", "tenon/JaxPendulum-v0", f"{__file__}:vector"),
        *("classic/tictactoe-v3", "mpe/simple_spread-v4", "MiniGrid-Empty-5x5-v0", "ALE/Pong-v5"),
    ],
    ids=lambda env: env[-20:],
)
def test_every_kind_of_environment_passes(capsys, env):
    code, text = checked(capsys, f"--env {env} --seconds 0.2")
    assert (code, "Speed:" in text) == (0, True), text
