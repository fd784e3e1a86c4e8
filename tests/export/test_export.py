import json
import shutil
import subprocess
import sys
from inspect import getfile
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from examples.memory import ASK, WAIT, Recall, expert
from examples.own_algorithm import Logistic
from examples.own_off_policy import REDQ
from tenon.export import controller
from tenon.export.c_file import CFile
from tenon.export.graph import Graph
from tenon.export.onnx_file import model_of, runtime_of
from tenon.export.translation import Translator
from tenon.spaces import tree
from tests.environments import Scripted
from tests.support import command, learners
from tests.tasks import OBSERVATIONS, Cue, expert_episodes

FIXTURES = Path(__file__).parents[1] / "fixtures"
KERNEL = np.float32([[[1, -2]], [[0.5, 3]]])
HAS_A_COMPILER = shutil.which("cc") is not None


def shaken(agent, statistics_too=True):
    """Random weights and statistics tell more than a short training, and need no compiling."""
    rng = np.random.default_rng(0)

    def shake(x):
        return x + np.float32(rng.normal(0, 1 / np.sqrt(len(x) if x.ndim else 1), x.shape))

    def shift(x):
        return x + statistics_too * np.float32(rng.uniform(0.5, 1, x.shape))

    for learner in learners(agent):
        actor, statistics = learner.policy.actor, learner.policy.observations
        new = jax.tree.map(shake, actor), jax.tree.map(shift, statistics)
        # An epsilon outside [0, 1] is no probability.
        if hasattr(actor.head, "exploration"):
            new = new[0].exploring(actor.head.exploration), new[1]
        learner = getattr(learner, "inner", learner)
        learner.policy = eqx.tree_at(lambda x: (x.actor, x.observations), learner.policy, new)
    return agent


def exported(agent, flags=""):
    agent.save("agent.tenon", policy_only=True)
    assert command(f"export agent.tenon --out policy.onnx {flags}") == 0
    # The command holds the compiled file against `act`, and refuses one that differs.
    assert not HAS_A_COMPILER or command(f"export agent.tenon --out policy.c {flags}") == 0
    onnx.checker.check_model("policy.onnx", full_check=True)
    return onnxruntime.InferenceSession("policy.onnx")


def batch_of_one(space, value):
    values = tree.split(space, value, "observation")
    leaves = zip(tree.paths(space, "observation"), tree.leaves(space, ""), values, strict=True)
    return {path: np.array([x], leaf.dtype) for path, (_, leaf), x in leaves}


@pytest.mark.parametrize(
    ("settings", "observation", "action"),
    [
        (tenon.PPO(), "Box near 1e6", "partly bounded Box"),
        (tenon.PPO(distribution="squashed"), "Dict and Tuple", "Box"),
        pytest.param(
            tenon.PPO(frame_stack=2, memory="gru"), "picture", "MultiBinary", marks=pytest.mark.slow
        ),
        (tenon.TRPO(distribution="beta"), "large Discrete", "Dict and Tuple"),
        (tenon.TRPO(normalize_observations=False), "bytes", "integer Box"),
        (tenon.SAC(memory="lstm", hidden=(8,)), "MultiDiscrete", "OneOf"),
        (tenon.SAC(hidden=(8,), frame_stack=3), "Discrete", "masked"),
        pytest.param(tenon.DQN(hidden=(8,)), "MultiBinary", "many choices", marks=pytest.mark.slow),
        (tenon.DQN(hidden=(8,)), "Box", "Box"),
        pytest.param(
            tenon.DQN(hidden=(8,), value_atoms=11), "Box", "masked", marks=pytest.mark.slow
        ),
        pytest.param(
            tenon.DQN(hidden=(8,), limits={"cost": 1}), "Discrete", "masked", marks=pytest.mark.slow
        ),
        pytest.param(tenon.A2C(), "Box", "MultiDiscrete", marks=pytest.mark.slow),
        (tenon.TD3(hidden=(8,), memory="gru"), "Box", "Dict and Tuple"),
        (REDQ(hidden=(8,)), "Discrete", "masked"),
        ("BC", "Box", "MultiDiscrete"),
        ("GAIL", "Discrete", "Discrete"),
    ],
    ids=lambda x: getattr(x, "name", x),
)
def test_the_file_plays_an_episode_as_the_agent_does(settings, observation, action):
    if isinstance(settings, str):
        settings = getattr(tenon, settings)(
            tenon.Demonstrations(expert_episodes(observation, action))
        )
    env = Cue(observation, action)
    agent = shaken(tenon.Agent(env, settings))
    part = f"--part 'algorithm={getfile(REDQ)}:REDQ'" if isinstance(settings, REDQ) else ""
    session, actions = exported(agent, part), agent._run.seating.seats[0].interface.actions
    state = {
        x.name: np.zeros((1, x.shape[1]), "f4") for x in session.get_inputs() if x.name == "state"
    }
    mask = {"mask": np.array([[0, 1, 1, 0]], bool)} if action == "masked" else {}
    for shown in map(OBSERVATIONS[observation].show, [0, 1, 4, 3, 2]):
        given = batch_of_one(env.observation_space, shown) | mask | state
        *results, status = session.run(None, given)
        assert status.tolist() == [0]
        state = {name: results.pop() for name in state}
        assert [x.dtype for x in results] == [leaf.space.dtype for leaf in actions.leaves]
        theirs = actions.joined(x[0] for x in results)
        assert all(
            leaf.space.contains(x[0, ...]) for leaf, x in zip(actions.leaves, results, strict=True)
        )
        ours = agent.act(shown, mask=mask["mask"][0] if mask else None)
        for pair in zip(actions.split(ours), actions.split(theirs), strict=True):
            assert_allclose(*pair, rtol=1e-4, atol=1e-4)


def test_a_learnt_memory_works_where_there_is_only_onnxruntime_and_numpy():
    exported(tenon.Agent(Recall, tenon.BC(expert(2), memory="lstm")).learn(20_000))
    script = f"""
import sys, numpy, onnxruntime
session, state = onnxruntime.InferenceSession("policy.onnx"), numpy.zeros((3, 128), "f4")
for seen in [1, 0, 1], [{WAIT}] * 3, [{ASK}] * 3:
    action, state, _ = session.run(None, {{"observation": numpy.array(seen), "state": state}})
assert not {{"tenon", "jax"}} & sys.modules.keys()
print(action.tolist())
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert json.loads(printed) == [1, 0, 1]


@pytest.mark.parametrize(
    ("action", "declared", "mask", "forced"),
    [
        (spaces.Discrete(5, start=2), spaces.MultiBinary(5), [0, 0, 0, 1, 0], 5),
        (spaces.MultiBinary(3), spaces.Box(0, 2, (3,), np.int8), [1, 0, 1], [1, 0, 1]),
        (
            spaces.MultiDiscrete([2, 3]),
            spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)]),
            ([0, 1], [0, 0, 1]),
            [1, 2],
        ),
    ],
)
def test_a_mask_in_the_observation_is_obeyed(action, declared, mask, forced):
    space = spaces.Dict(action_mask=declared, x=spaces.Discrete(2), hidden=spaces.Text(3))
    seen = {"action_mask": mask, "x": 0, "hidden": "a"}
    env = Scripted(space, action, observe=lambda _: seen)
    session = exported(shaken(tenon.Agent(env, tenon.PPO(critic_only=["hidden"], frame_stack=2))))
    inputs = batch_of_one(space, seen) | {
        "state": np.zeros((1, session.get_inputs()[-1].shape[1]), "f4")
    }
    del inputs["observation/hidden"]
    assert_array_equal(session.run(["action"], inputs)[0], [forced])


@pytest.mark.slow
def test_a_screen_is_exported():
    space = spaces.Box(0, 255, (2, 66, 66), np.uint8)
    picture = np.random.default_rng(0).integers(256, size=space.shape, dtype=np.uint8)
    env = Scripted(space, spaces.Box(-9, 9, (2,)), observe=lambda _: picture)
    agent = shaken(tenon.Agent(env, tenon.PPO()))
    assert_allclose(
        exported(agent).run(None, {"observation": picture[None]})[0][0],
        agent.act(picture),
        atol=1e-3,
    )


class Assorted(eqx.Module):
    layers: tuple

    def __init__(self, inputs, key):
        self.layers = (
            eqx.nn.Linear(inputs, 72, key=key),
            eqx.nn.Conv2d(2, 4, 3, padding=1, groups=2, key=key),
            eqx.nn.MultiheadAttention(2, 4, key=key),
            eqx.nn.LayerNorm(36),
        )

    def __call__(self, x):
        linear, convolution, attention, norm = self.layers
        x = convolution(jax.nn.gelu(linear(x)).reshape(2, 6, 6))
        x = (eqx.nn.MaxPool2d(2, 2)(x) + eqx.nn.AvgPool2d(2, 2)(x)).reshape(4, 9).T
        return norm(jax.nn.silu(attention(x, x[::-1], x)).ravel())


@pytest.mark.slow
def test_own_parts_are_exported():
    settings = tenon.PPO(torso=Assorted, distribution=Logistic)
    agent = shaken(tenon.Agent("Pendulum-v1", settings))
    parts = f"torso={__file__}:Assorted distribution=examples.own_algorithm:Logistic"
    session, seen = exported(agent, f"--part {parts}"), np.float32([[0.6, 0.8, -3]])
    assert_allclose(session.run(None, {"observation": seen})[0][0], agent.act(seen[0]), atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[jnp.argmax(x[:, 0]), ::2],
        lambda x: jnp.take_along_axis(x, jnp.argmax(x, 1, keepdims=True), 1),
        lambda x: jnp.tile(x, (2, 1)) ** -2,
        lambda x: jnp.stack([(9 * x).astype(int) // 4, (9 * x).astype(int) % 4]),
        lambda x: jnp.where(x > 0, x < 1, (x > -1).all(0)[None]),
        lambda x: jnp.einsum("ab,cb->ca", x, x) + jnp.ones((3, 4)) @ x.T,
        lambda x: jax.nn.elu(x) + jax.nn.softplus(x) + jax.nn.gelu(x, approximate=False),
        lambda x: jax.lax.pad(x.T, 7.0, [(-1, 2, 0), (1, -1, 0)]).min(1) * x.prod(),
        lambda x: jax.lax.conv_general_dilated(
            x[:, None], KERNEL, [2], [(2, 1)], rhs_dilation=[2]
        ).argmax(1),
    ],
)
def test_a_function_of_one_example_serves_a_batch(function):
    graph, batch = Graph(), np.random.default_rng(0).normal(size=(5, 3, 4)).astype("f4")
    result = Translator(graph)(function, graph.input("x", (3, 4), "f4"))
    outputs = {"y": result, "status": graph.batched(np.zeros((), np.int32))}
    results = [runtime_of(model_of(graph, outputs).SerializeToString()).run({"x": batch})]
    if HAS_A_COMPILER:
        with CFile(graph, outputs, {}, "f").compiled("cc") as compiled:
            results.append(compiled.run({"x": batch}))
    for each in results:
        assert_allclose(each["y"], jax.vmap(function)(batch), rtol=1e-4, atol=1e-5)


def test_a_seat_of_a_game_is_named(capsys):
    players = {"A": tenon.DQN(hidden=(8,)), "B": tenon.RandomPlayer()}
    agent = shaken(tenon.Agent("tenon/Market-v0", players))
    action, _ = exported(agent, "--name A").run(None, {"observation": np.array([[2, 5]])})
    assert action == [agent.act([2, 5], name="A")]
    assert command("export agent.tenon --name B") == 1
    assert "no policy" in capsys.readouterr().err


def test_a_file_that_acts_otherwise_is_not_written(monkeypatch, capsys):
    shaken(tenon.Agent("Pendulum-v1", tenon.PPO())).save("agent.tenon")
    monkeypatch.setattr(controller, "stored", lambda leaf, batch: 1.1 * batch)
    for out in ["policy.onnx", "policy.c"][: 1 + HAS_A_COMPILER]:
        assert command(f"export agent.tenon --out {out}") == 1
        assert "where act chose" in capsys.readouterr().err
    assert not [*Path().glob("policy.*")]


def sorting(inputs, key):
    return eqx.nn.Lambda(jnp.sort)


def test_what_cannot_be_exported_is_named(capsys):
    tenon.Agent("CartPole-v1", tenon.PPO(torso=sorting)).save("agent.tenon")
    assert command(f"export agent.tenon --part torso={__file__}:sorting") == 1
    assert command(f"export {FIXTURES / 'format-3/graph.tenon'}") == 1
    assert command("export agent.tenon --out agent.tenon") == 2
    first, second, third = capsys.readouterr().err.splitlines()
    assert "uses sort" in first
    assert "whose size varies" in second
    assert ".onnx" in third
