"""A checkpoint's tensors are named after the code's fields, and Adam's moments follow their order.

So renaming or reordering a field changes the format. If that is meant, add a step to
`checkpoint/migrations.py`, and then record the new format: `python -m tests.training.test_layout`.
"""

import zlib

import numpy as np
import pytest

import tenon
from examples.own_algorithm import Logistic
from examples.tours import Tours
from tenon.checkpoint.migrations import FORMAT
from tests import recorded
from tests.grid import Flat, two_layers
from tests.support import KINDS, small
from tests.tasks import OBSERVATIONS, Cue, expert_episodes

FILE = f"layout-{FORMAT}.json"
MEMORY = {"memory": "lstm", "memory_size": 2}


def cue(settings, observation="Box", action="Dict and Tuple"):
    return tenon.Agent(Cue, settings, env_kwargs={"observation": observation, "action": action})


def expert():
    return tenon.Demonstrations(expert_episodes(action="Dict and Tuple", count=2))


CASES = {
    **{name: lambda name=name: cue(small(name, **MEMORY)) for name in KINDS},
    **{name: lambda name=name: cue(small("PPO", hidden=(3,)), name) for name in OBSERVATIONS},
    "predictions": lambda: tenon.Agent("Pendulum-v1", small("SAC")),
    "BC": lambda: cue(tenon.BC(expert())),
    "GAIL": lambda: cue(tenon.GAIL(expert(), learner=small("DQN", prioritized=True))),
    "IQL": lambda: cue(tenon.IQL(cue(tenon.RandomPlayer()).record(2), hidden=(3,), **MEMORY)),
    "attention": lambda: cue(small("PPO", pooling="attention", ordered=True), "Sequence"),
    "a background": lambda: cue(small("PPO", subtract_background=True), "picture"),
    "bounds": lambda: cue(small("PPO", normalize_observations=False, shared_features=False)),
    "own parts": lambda: cue(small("SAC", encoder=Flat, torso=two_layers, distribution=Logistic)),
    "self-play": lambda: tenon.Agent(
        "tenon/Market-v0", tenon.SelfPlay(tenon.PPO(centralized_critic=True))
    ),
    "items": lambda: tenon.Agent(Tours, small("SAC", items="cities")),
    "a board": lambda: tenon.Agent("classic/connect_four-v3", tenon.SelfPlay(small("PPO"))),
    "JAX": lambda: tenon.Agent("tenon/JaxCartPole-v0", small("PPO")),
}


def tensors(node, path=""):
    """In the order of the code's fields."""
    if isinstance(node, np.ndarray):
        yield f"{path}: {node.dtype}{list(node.shape)}"
    elif isinstance(node, dict | list | tuple):
        for key, inner in node.items() if isinstance(node, dict) else enumerate(node):
            yield from tensors(inner, f"{path}/{key}")


def layout(case):
    """A short hash for each tensor keeps the file small, and still tells which one differs."""
    return {f"{zlib.crc32(x.encode()):08x}"[:6]: x for x in tensors(CASES[case]()._run.snapshot())}


@pytest.mark.parametrize("case", CASES)
def test_names_shapes_and_order_are_those_of_the_format(case):
    ours, kept = layout(case), recorded.read(FILE)[case].split()
    assert [tensor for key, tensor in ours.items() if key not in kept] == [], __doc__
    assert list(ours) == kept, __doc__


if __name__ == "__main__":
    known = recorded.read(FILE) if (recorded.FIXTURES / FILE).exists() else {}
    recorded.write(FILE, {case: known.get(case) or " ".join(layout(case)) for case in CASES})
