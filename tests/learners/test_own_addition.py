"""`extend.Addition`, and the encoder of the docs that is frozen and pretrained."""

import urllib.request
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from examples import own_addition, pretrained_encoder
from examples.own_addition import Distillation, Foresight
from examples.tours import Tours
from tenon.errors import TenonError
from tests.environments import Scripted
from tests.support import KINDS, command, history, learners, quick_only, small, weights
from tests.tasks import OBSERVATIONS, Cue


def bandit():
    """Action 0 earns 1, and action 1 earns nothing."""
    return Scripted(length=1, reward=lambda _, action: 1.0 - action, observe=lambda _: np.zeros(1))


class Bribe(tenon.extend.Addition):
    """Learns the number 20, and pays that for action 1."""

    amount: jax.Array
    learning_rate, updates_per_step = 0.5, 0.25

    def __init__(self, step, key):
        self.amount = jnp.zeros(())

    def loss(self, step):
        return (self.amount - 20) ** 2

    def reward(self, step):
        return self.amount * step.action[1] / 4


@pytest.mark.parametrize("name", quick_only([*KINDS], "PPO", "DQN"))
def test_its_reward_and_weights_reach_every_algorithm_and_resume_exactly(name):
    agent = tenon.Agent(bandit, small(name, addition=Bribe)).learn(512)
    agent.save("agent.tenon")
    parts = {"addition": Bribe} | ({"algorithm": KINDS[name]} if name == "REDQ" else {})
    resumed = tenon.load("agent.tenon", env=bandit, parts=parts).learn(2048)
    last = history(agent, 2048)[-1]
    assert_array_equal(weights(resumed), weights(agent))
    assert (agent.act([0]), last["own/loss"]) == (1, pytest.approx(0, abs=0.01))
    assert last["episode_return"] <= 1 < last["own/reward"]


class Clock(tenon.extend.Addition):
    """Its loss is 0, and has no gradient, only where a step reaches the very next time."""

    unused: jax.Array
    updates_per_step = 0.5

    def __init__(self, step, key):
        self.unused = jnp.zeros(())

    def loss(self, step):
        gap = jnp.ravel(step.next_observation)[-1] - jnp.ravel(step.observation)[-1] - 1
        return gap**2 * (1 + jnp.sum(step.features**2))

    reward = loss


FORMS = {
    "rollouts": ("PPO", {}),
    "n steps": ("DQN", {"n_step": 3}),
    "memory": ("PPO", {"memory": "gru", "memory_size": 4}),
    "replayed memory": ("TD3", {"memory": "gru", "memory_size": 4, "frame_stack": 2, "n_step": 2}),
}


@pytest.mark.parametrize("form", quick_only(FORMS, "rollouts", "n steps"))
def test_the_next_observation_is_one_step_on_in_every_batch(form):
    def trained(addition):
        env = Scripted(spaces.Box(-np.inf, np.inf, (1,)), length=5, observe=lambda x: [x.time])
        settings = small(form[0], normalize_observations=False, addition=addition, **form[1])
        last = history(agent := tenon.Agent(env, settings), 1024)[-1]
        return jax.tree.leaves(learners(agent)[0].policy.actor), last

    class Nothing(Clock):
        def loss(self, step):
            return 0 * self.unused

        reward = loss

    (ours, last), (plain, _) = trained(Clock), trained(Nothing)
    assert last["own/loss"] == last["own/reward"] == 0
    for pair in zip(ours, plain, strict=True):
        assert_allclose(*pair, atol=1e-4)


class Loudness(tenon.extend.Addition):
    def reward(self, step):
        return 1e-6 * jnp.mean(step.features**2)


class Silence(Loudness):
    def loss(self, step):
        return 100 * jnp.mean(step.features**2)


@pytest.mark.filterwarnings("ignore::tenon.TenonWarning")
@pytest.mark.parametrize("name", quick_only([*KINDS], "PPO"))
def test_its_loss_trains_the_policys_features(name):
    def loudness(addition):
        agent = tenon.Agent("CartPole-v1", small(name, addition=addition, learning_rate=0.01))
        return history(agent, 2048)[-1]["own/reward"]

    assert loudness(Silence) < 0.5 * loudness(Loudness)


class Probe(tenon.extend.Addition):
    head: eqx.nn.Linear

    def __init__(self, step, key):
        self.head = eqx.nn.Linear(2 * step.features.size, step.action.size, key=key)

    def loss(self, step):
        guess = self.head(jnp.concatenate([step.features, step.next_features]))
        return jnp.mean((guess - step.action) ** 2)

    reward = loss


TASKS = {
    **{x: (Cue, {"observation": x, "action": "Dict and Tuple"}, {}) for x in OBSERVATIONS},
    "items": (Tours, {}, {"items": "cities"}),
    "JAX": ("tenon/JaxCartPole-v0", {}, {}),
    "a game": ("classic/tictactoe-v3", {}, {}),
    "overlap and curiosity": ("CartPole-v1", {}, {"overlap": True, "curiosity": True}),
}


@pytest.mark.parametrize("task", quick_only(TASKS, "JAX"))
def test_it_works_with_every_space_and_kind_of_environment(task):
    env, kwargs, settings = task
    agent = tenon.Agent(env, small("PPO", addition=Probe, **settings), env_kwargs=kwargs)
    reported = (x for each in history(agent, 1024) for key, x in each.items() if "own/loss" in key)
    assert 0 < next(reported) < 10


def test_acting_needs_no_code_and_loses_no_weights(capsys):
    line = "train --env CartPole-v1 --rollout-steps 32 --quiet --out run"
    named = f"--addition {own_addition.__file__}:Foresight"
    assert not command(f"{line} {named} --steps 512")
    (agent := tenon.load("run")).save("again.tenon")
    assert agent.evaluate(1).mean > 0
    with pytest.raises(TenonError, match="needs your addition Foresight"):
        agent.learn(1)
    first, second = (tenon.load(x, parts={"addition": Foresight}) for x in ("run", "again.tenon"))
    assert_array_equal(weights(first.learn(1)), weights(second.learn(1)))
    with pytest.raises(TenonError, match="doesn't match"):
        tenon.load("run", parts={"addition": Distillation})
    assert not command(f"{line} {named} --steps 1024 --resume")


class Vector(tenon.extend.Addition):
    def reward(self, step):
        return step.features


class Idle(tenon.extend.Addition):
    pass


@pytest.mark.parametrize(
    ("addition", "message"),
    [(Vector, "Return one number"), (Idle, "does nothing"), (dict, "raised|is no tenon.extend")],
)
def test_a_faulty_one_is_refused_at_once(addition, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent("CartPole-v1", tenon.PPO(addition=addition))


def test_it_is_refused_where_it_would_not_be_trained():
    with pytest.raises(TenonError, match="addition can't go with APG"):
        tenon.APG(addition=Foresight)
    log = tenon.Agent("Pendulum-v1", tenon.RandomPlayer()).record(2)
    with pytest.raises(TenonError, match="addition can't apply to learning from data alone"):
        tenon.Agent(log.spaces, small("TD3", data=log, addition=Foresight)).learn(1)


@pytest.mark.slow
def test_the_example_of_a_reward_explores_where_plain_ppo_does_not():
    def found(**settings):
        agent = tenon.Agent("MountainCarContinuous-v0", tenon.PPO(**settings))
        return max(x.get("episode_return", 0) for x in history(agent, 30_000))

    assert found(addition=Distillation) > 80
    with pytest.warns(tenon.TenonWarning, match="only learn to do nothing"):
        assert found(curiosity=None) <= 0


class Copy(eqx.Module):
    def __init__(self, space, key):
        pass

    def __call__(self, image):
        return image.ravel()


def test_an_image_encoder_receives_what_the_docs_say():
    image = np.random.default_rng(0).integers(256, size=(1, 6, 5, 3), dtype=np.uint8)
    task = tenon.Spaces(spaces.Box(0, 255, (6, 5, 3), np.uint8), spaces.Discrete(2))
    (learner,) = learners(tenon.Agent(task, tenon.PPO(encoder=Copy, normalize_observations=False)))
    view = learner.policy.normalized(tenon.replay.trajectory.View((image,), None))
    assert_allclose(learner.policy.actor.encoder(view)[0], image.ravel() / 127.5 - 1, atol=1e-6)


@pytest.mark.slow
def test_the_pretrained_encoder_stays_frozen_and_is_learnt_from():
    file = Path(__file__).parents[2] / "build" / "resnet18.safetensors"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        address = "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors"
        with urllib.request.urlopen(address) as reply:
            file.write_bytes(reply.read())
    stripes = np.uint8(255 * (np.indices((16, 16, 3))[:2] // 2 % 2))

    class Stripes(Scripted):
        def __init__(self):
            super().__init__(
                spaces.Box(0, 255, (16, 16, 3), np.uint8),
                length=8,
                observe=lambda x: stripes[x.time % 2],
                reward=lambda x, action: float(action == x.time % 2),
            )

    encoder = partial(pretrained_encoder.FrozenResNet, path=file)
    agent = tenon.Agent(Stripes, small("PPO", encoder=encoder, normalize_observations=False))
    assert agent.learn(2048).evaluate(1).mean == 8
    assert {*learners(agent)[0].policy.actor.encoder.own_encoder.weights} == {
        "head.weight",
        "head.bias",
    }
