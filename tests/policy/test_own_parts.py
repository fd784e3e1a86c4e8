"""Users' own networks, distributions and algorithms."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from examples import own_algorithm, own_network, own_off_policy
from examples.own_algorithm import GentlePPO, Logistic
from examples.own_network import Residual, Waves, make
from examples.own_off_policy import REDQ
from tenon import TenonError, extend
from tests.environments import Drifting, Scripted
from tests.grid import Flat, two_layers
from tests.support import NAMES, command, history, learners, quick_only, small, timeless, weights

PARTS = {"encoder": Waves, "torso": Residual}
QUICK = {"rollout_steps": 16, "epochs": 4}


@pytest.mark.slow
def test_the_example_of_a_network_learns_and_loads():
    assert own_network.main().evaluate().mean > 300


@pytest.mark.slow
def test_the_example_of_an_algorithm_learns_and_loads():
    agent = own_algorithm.main()
    # Doing nothing gets about -1,200.
    assert agent.evaluate(20).mean > -400
    assert (type(agent.algorithm), agent.algorithm.gentleness) == (GentlePPO, 0.02)


def resumes(env, settings, parts):
    unbroken = tenon.Agent(env, settings).learn(500)
    unbroken.save("agent.tenon")
    resumed = tenon.load("agent.tenon", env=env, parts=parts)
    assert timeless(history(resumed, 300)) == timeless(history(unbroken, 300))
    assert_array_equal(weights(resumed), weights(unbroken))
    assert resumed.algorithm == unbroken.algorithm


@pytest.mark.filterwarnings("ignore:KL spike")
@pytest.mark.parametrize("name", quick_only(NAMES, "PPO"))
def test_a_resumed_run_equals_an_unbroken_one(name):
    hidden = {} if name == "DQN" else {"critic_only": ["exact"]}
    resumes(make, small(name, **PARTS, **hidden), PARTS)


@pytest.mark.slow
def test_an_own_algorithm_learns_inside_gail_and_resumes():
    tenon.Agent(Drifting, small("PPO")).record(3).save("expert.npz")
    settings = tenon.GAIL("expert.npz", learner=GentlePPO(distribution=Logistic, **QUICK))
    resumes(Drifting, settings, {"algorithm": GentlePPO, "distribution": Logistic})


@pytest.mark.slow
def test_the_example_of_an_off_policy_algorithm_learns_and_loads():
    assert own_off_policy.main().evaluate(20).mean > -400


def test_an_own_off_policy_algorithm_resumes_and_reports_its_metrics():
    resumes(Drifting, small("REDQ"), {"algorithm": REDQ})
    agent = tenon.load("agent.tenon", env=Drifting, parts={"algorithm": REDQ})
    assert {"own/entropy", "value", "value_loss"} <= history(agent, 1)[0].keys()
    assert len(Path(own_off_policy.__file__).read_text().splitlines()) < 100


def test_seats_take_their_own_parts():
    def narrow(inputs, key):
        return eqx.nn.Linear(inputs, 5, key=key)

    rival = tenon.Agent("tenon/Market-v0", tenon.PPO(torso=narrow))
    players = {"A": small("PPO", torso=two_layers), "B": rival}
    agent = tenon.Agent("tenon/Market-v0", players).learn(1)
    agent.save("agent.tenon")
    loaded = tenon.load("agent.tenon", parts={"torso": two_layers, "B": {"torso": narrow}})
    assert loaded.evaluate(1) == agent.evaluate(1)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({}, r"own encoder, torso.*parts=\{'encoder': Flat, 'torso': two_layers\}"),
        ({"torso": Residual}, "don't match the saved ones: .*own_torso.* is (missing|unexpected)"),
        ({"torso": lambda n, key: eqx.nn.MLP(n, 32, 9, 1, key=key)}, "wrong shape"),
        ({"torso": lambda n, key: eqx.nn.MLP(n, 32, 32, 1, key=key)}, "compute something else"),
        ({"torso": two_layers, "torsos": two_layers}, "Did you mean torso"),
    ],
)
def test_a_missing_or_different_network_is_named(parts, message):
    tenon.Agent(Drifting, tenon.PPO(encoder=Flat, torso=two_layers)).save("agent.tenon")
    with pytest.raises(TenonError, match=message):
        tenon.load("agent.tenon", parts=parts and {"encoder": Flat} | parts)


def test_another_algorithm_or_distribution_is_refused():
    class Other(Logistic):
        pass

    tenon.Agent(Drifting, GentlePPO(distribution=Logistic)).save("agent.tenon")
    with pytest.raises(TenonError, match="own algorithm"):
        tenon.load("agent.tenon", parts={"distribution": Logistic})
    with pytest.raises(TenonError, match="made with Logistic"):
        tenon.load("agent.tenon", parts={"algorithm": GentlePPO, "distribution": Other})
    parts = {"algorithm": GentlePPO, "distribution": Logistic}
    assert (
        tenon.load("agent.tenon", parts=parts, settings={"gentleness": 3}).algorithm.gentleness == 3
    )


@pytest.mark.parametrize("shared", [True, False])
def test_a_module_that_is_already_made_is_where_training_starts(shared):
    module = eqx.nn.Linear(2, 7, key=jax.random.key(0))
    agent = tenon.Agent(Drifting, tenon.PPO(encoder=module, shared_features=shared, **QUICK))
    (learner,) = learners(agent)
    assert_array_equal(learner.policy.actor.encoder.own_encoder.weights["weight"], module.weight)
    agent.learn(1)
    assert (learner.policy.actor.encoder.own_encoder.weights["weight"] != module.weight).all()
    copies = [x for x in jax.tree.leaves((learner.policy, learner.state)) if x.shape == (7, 2)]
    assert len(copies) == 2 - shared
    successor = tenon.Agent(Drifting, tenon.TRPO(), start_from=agent)
    assert successor.act([1000, 1001]) == agent.act([1000, 1001])


def test_an_encoder_gets_one_normalized_observation_in_its_own_nesting():
    seen = []

    class Spy(eqx.Module):
        def __call__(self, observation):
            seen.append(jax.tree.map(lambda x: (x.dtype.name, x.shape), observation))
            return jnp.zeros(1)

    space = spaces.Dict(a=spaces.Discrete(2), b=spaces.Sequence(spaces.Box(0, 9, (3,), np.uint8)))
    tenon.Agent(Scripted(space, observe=lambda _: {"a": 0, "b": ()}), tenon.PPO(encoder=Spy()))
    assert seen[0] == {
        "a": ("int32", ()),
        "b": extend.Padded(("float32", (32, 3)), ("bool", (32,))),
    }


class Counting(eqx.Module):
    count: jax.Array

    def __call__(self, x):
        return x


class Scalar(Logistic):
    def log_prob(self, value):
        return super().log_prob(value).sum(-1)


class Averaging(extend.PolicyGradient):
    def loss(self, batch):
        return batch.ppo_loss.mean()


class Stateless(REDQ):
    def init(self, networks):
        return {"actor": networks.actor()}


class Silent(REDQ):
    def update(self, state, batch, key):
        return state, {"value": batch.reward}


class Undecorated(GentlePPO):
    weight: float = 1.0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda: tenon.PPO(encoder="file.py:Net"), "an Equinox module, or a class"),
        (lambda: tenon.PPO(encoder=lambda: None), r"as <lambda>\(space, key=key\) raised"),
        (lambda: tenon.PPO(torso=lambda n, key: 3), "Return an Equinox module"),
        (lambda: tenon.PPO(torso=eqx.nn.Linear(9, 2, key=jax.random.key(0))), r"shape \(2,\)"),
        (lambda: tenon.PPO(torso=eqx.nn.Lambda(jnp.sum)), "Return one float32 vector"),
        (lambda: tenon.PPO(torso=Counting(jnp.zeros(1, int))), "count is a JAX array of int32"),
        (lambda: tenon.PPO(distribution=Scalar), r"Scalar\.log_prob gave|Scalar raised"),
        (lambda: tenon.PPO(distribution=dict), "subclass of tenon.extend.Distribution"),
        (lambda: tenon.PPO(critic_only=["x"]), "no Dict"),
        (lambda: type("Mine", (tenon.PPO,), {})(), "subclass tenon.extend.PolicyGradient"),
        (Averaging, "one value for each step"),
        (Stateless, "Return a NamedTuple whose field `actor`"),
        (
            lambda: Silent(warmup_steps=0),
            "'td_error' has a number for each of the batch's 128 rows",
        ),
        (Undecorated, "@dataclass"),
    ],
)
def test_a_part_that_breaks_the_protocol_is_explained(settings, message):
    with pytest.raises(TenonError, match=message):
        tenon.Agent(Drifting, settings()).learn(1)


def test_entropy_and_kl_have_defaults_near_the_exact_ones():
    class Normal(extend.Distribution):
        def __init__(self, outputs):
            self.mean, self.std = outputs

        def sample(self, noise):
            return self.mean + self.std * jax.scipy.special.ndtri(noise)

        def mode(self):
            return self.mean

        def log_prob(self, value):
            return jax.scipy.stats.norm.logpdf(value, self.mean, self.std)

    p, q = (Normal(jnp.float32(each).reshape(2, 1, 1)) for each in ([0, 0.5], [0.1, 0.5]))
    assert_allclose(p.entropy(), 0.5 * np.log(2 * np.pi * np.e * 0.25), atol=0.03)
    assert_allclose(p.kl(q), 0.1**2 / (2 * 0.25), rtol=0.06)


@dataclass(frozen=True, kw_only=True)
class Obedient(extend.PolicyGradient):
    """It ignores rewards, and follows a rule about the raw observation."""

    def loss(self, batch):
        return (batch.mode[:, 0] - 0.2 * (batch.observation[:, 0] - 1000)) ** 2


@pytest.mark.filterwarnings("ignore::tenon.TenonWarning")
def test_the_loss_is_what_is_learnt():
    agent = tenon.Agent(Drifting, Obedient(learning_rate=3e-3, **QUICK)).learn(4000)
    assert agent.act([1000.5, 1000]) == pytest.approx(2 * 0.2 * 0.5, abs=0.04)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("PPO", {}),
        pytest.param("PPO", {"shared_features": False}, marks=pytest.mark.slow),
        *(pytest.param(x, {}, marks=pytest.mark.slow) for x in ("TRPO", "A2C", "SAC", "TD3")),
    ],
)
def test_a_key_for_the_critic_alone_reaches_it_and_not_the_policy(name, settings):
    def lottery():
        def observe(env):
            env.prize = env.np_random.normal()
            return {"seen": 0, "prize": env.prize}

        space = spaces.Dict(seen=spaces.Discrete(1), prize=spaces.Box(-9, 9, ()))
        return Scripted(space, spaces.Box(-1, 1, ()), 1, observe, lambda env, _: env.prize)

    agent = tenon.Agent(lottery, small(name, critic_only="prize", **settings))
    assert history(agent, 2000)[-1]["value_loss"] < 0.1
    actions = [agent.act({"seen": 0} | more) for more in ({}, {"prize": 3}, {"prize": -3})]
    assert actions[0] == actions[1] == actions[2]
    with pytest.raises(TenonError, match="Did you mean prize"):
        tenon.Agent(lottery, small(name, critic_only="price"))


def test_the_command_line_names_code_and_a_run_never_does(capsys):
    file = shlex.quote(own_network.__file__)
    train = f"train --env {file}:make --out run --rollout-steps 16 --quiet"
    assert command(f"{train} --steps 128 --encoder {file}:Waves --critic-only exact") == 0
    assert 'encoder = "own:Waves"' in Path("run/settings.toml").read_text()
    assert command(f"evaluate run --env {file}:make") != 0
    assert "--part encoder=FILE.py:Waves" in capsys.readouterr().err
    assert command(f"evaluate run --env {file}:make --part encoder={file}:Waves") == 0
    assert command(f"{train} --resume --steps 256 --encoder {file}:Waves") == 0
    again = f"--config run/settings.toml --resume --steps 384 --part encoder={file}:Waves"
    assert command(f"{train} {again}") == 0
    assert tenon.load("run", parts={"encoder": Waves}).steps == 384


def test_the_command_line_starts_from_an_agent_with_its_own_parts():
    source = tenon.Agent("CartPole-v1", tenon.PPO(torso=two_layers), seed=3)
    source.save("source.tenon")
    line = "train --env CartPole-v1 --start-from source.tenon --steps 0 --save-path new.tenon"
    assert command(f"{line} --part torso=tests.grid:two_layers") == 0
    assert_array_equal(
        weights(tenon.load("new.tenon", parts={"torso": two_layers})), weights(source)
    )
