"""A few updates of each algorithm, against what they have always done to the weights.

After a change that is meant to alter an update, record the cases that it alters again:

    python -m tests.test_regression "SAC, memory" "SAC, a game"
"""

import os
import sys
import tempfile

import pytest

import tenon
from tests import recorded
from tests.support import NAMES, compile_quickly, quick_only, small
from tests.tasks import Cue, expert_episodes

MIXED = {"observation": "Box", "action": "Dict and Tuple"}
MEMORY = {"memory": "gru", "memory_size": 8, "sequence_length": 4}
FILE = "regression.json"


def settings_of(name, expert, **settings):
    if name == "BC":
        return tenon.BC(expert(), batch_size=512, held_out=None, patience=None, **settings)
    if name.startswith("GAIL"):
        learner = settings_of(name.removeprefix("GAIL with "), None, **settings)
        return tenon.GAIL(expert(), learner=learner, discriminator_interval=32)
    if hasattr(getattr(tenon, name), "warmup_steps"):
        settings = {"warmup_steps": 448, "n_step": 1 if name == "SAC" else 3} | settings
    return small(name, **settings)


def alone(name, start_from=None, **settings):
    settings = settings_of(name, lambda: tenon.Demonstrations(expert_episodes(**MIXED)), **settings)
    return tenon.Agent(Cue, settings, env_kwargs=MIXED, start_from=start_from)


def in_a_game(name):
    seen = [[ours, theirs] for ours in range(6) for theirs in range(6)]
    episode = {"observations": seen, "actions": [x for x, _ in seen], "terminated": False}
    settings = settings_of(name, lambda: tenon.Demonstrations([episode]))
    return tenon.Agent("tenon/Market-v0", {"A": settings, "B": tenon.RandomPlayer()})


def in_jax(name):
    def expert():
        return tenon.Agent(env, tenon.RandomPlayer()).record(2)

    env = "tenon/JaxPendulum-v0" if name in ("SAC", "TD3") else "tenon/JaxCartPole-v0"
    return tenon.Agent(env, settings_of(name, expert))


def after_a_start(name):
    network = {"hidden": (32, 32), "activation": "relu"}
    clone = alone("BC", **network, distribution="auto" if name == "PPO" else "squashed").learn(1)
    plain = {"layer_norm": False} if name == "DQN" else {}
    return alone(name, clone, handover_steps=640, **plain)


CASES = {
    **{
        f"{name}, {place}": lambda name=name, make=make: make(name)
        for name in (*NAMES, "GAIL with PPO", "BC")
        for place, make in {
            "plain": alone,
            "memory": lambda name: alone(name, **MEMORY),
            "a game": in_a_game,
            "JAX": in_jax,
        }.items()
    },
    "GAIL with DQN, plain": lambda: alone("GAIL with DQN"),
    "DQN, priorities": lambda: alone("DQN", prioritized=True, warmup_steps=320),
    "PPO, self-play with memory": lambda: tenon.Agent(
        "classic/tictactoe-v3",
        tenon.SelfPlay(small("PPO", **MEMORY, entropy_bonus=None), pool_interval=100),
    ),
    **{f"{x}, a start": lambda x=x: after_a_start(x) for x in ("PPO", "SAC", "DQN")},
}


QUICK = ["PPO, memory", "DQN, a game", "A2C, JAX", "SAC, a start"]


@pytest.mark.parametrize("case", quick_only([*CASES], *QUICK, *(x for x in CASES if "plain" in x)))
def test_the_first_updates_are_the_recorded_ones(case):
    recorded.assert_moves_alike(recorded.movement(CASES[case](), 500), recorded.read(FILE)[case])


if __name__ == "__main__":
    compile_quickly()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        again = {case: recorded.movement(CASES[case](), 500) for case in sys.argv[1:] or CASES}
        recorded.write(FILE, recorded.read(FILE) | again)
