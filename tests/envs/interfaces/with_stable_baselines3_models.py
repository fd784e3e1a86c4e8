"""`start_from` a model of the real Stable-Baselines3. test_apart.py runs this."""

import re
from copy import deepcopy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import tenon
from tenon import TenonError, TenonWarning
from tests.support import command, learners

MODELS = {name: getattr(sb3, name) for name in ("PPO", "A2C", "SAC", "TD3", "DQN")}
MODELS["TRPO"] = sb3_contrib.TRPO
ON_POLICY = ("PPO", "A2C", "TRPO")
SENSORS = spaces.Box(-np.inf, np.inf, (4,), np.float64)
OBSERVATIONS = {
    "Box": SENSORS,
    "grid": spaces.Box(2, 9, (2, 3)),
    "Discrete": spaces.Discrete(5),
    "Dict": spaces.Dict(
        b=SENSORS, a=spaces.MultiDiscrete([2, 3]), c=spaces.MultiBinary(2), d=spaces.Box(0, 5, (1,))
    ),
}
ACTIONS = {
    "Box": spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5])),
    "Discrete": spaces.Discrete(3),
    "MultiDiscrete": spaces.MultiDiscrete([3, 2, 4, 2]),
    "MultiBinary": spaces.MultiBinary(3),
}


class Noise(gymnasium.Env):
    """Its sensors have an offset, a constant and outliers, which all test the normalization."""

    def __init__(self, observation="Box", action="Box", offset=0.0):
        self.observation_space, self.action_space = OBSERVATIONS[observation], ACTIONS[action]
        self.offset = offset

    def seen(self):
        rng, seen = self.np_random, self.observation_space.sample()
        sensors = np.array([self.offset + rng.normal(), 0.1, rng.standard_t(1) / 9, rng.random()])
        if isinstance(seen, dict):
            return seen | {"b": sensors}
        return sensors if self.observation_space is SENSORS else seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.seen(), {}

    def step(self, action):
        return (
            self.seen(),
            5 + 10 * self.np_random.normal(),
            False,
            self.np_random.random() < 0.1,
            {},
        )


def shaken(name, task, normalized=False, **options):
    """A model with random weights, and statistics from a few steps."""
    env = make_vec_env(Noise, env_kwargs=task, seed=0)
    keys = {"norm_obs_keys": ["b"]} if task.get("observation") == "Dict" else {}
    env = VecNormalize(env, clip_obs=2.0, **keys) if normalized else env
    own = {"n_steps": 64} if name in ON_POLICY else {"buffer_size": 500}
    own |= {"batch_size": 64} if name == "TRPO" else {}
    model = MODELS[name]("MultiInputPolicy" if keys else "MlpPolicy", env, seed=0, **own, **options)
    model.learn(64)
    with torch.no_grad():
        for weights in model.policy.parameters():
            weights += 0.05 * torch.randn_like(weights)
    return model


def shown(model, seen):
    normalization = model.get_vec_normalize_env()
    return normalization.normalize_obs(seen) if normalization else seen


def assert_acts_alike(agent, model, env):
    env.reset(seed=1)
    for seen in (env.seen() for _ in range(200)):
        expected = model.predict(shown(model, seen), deterministic=True)[0]
        assert_allclose(agent.act(seen), expected, rtol=0, atol=1e-5)


def task_for(name, normalized):
    return {"action": "Discrete" if name == "DQN" else "Box", "offset": 1e5 * normalized}


@pytest.fixture(autouse=True)
def with_one_thread():
    torch.set_num_threads(1)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_the_actions_and_the_values_are_the_models_also_after_saving(name, normalized):
    task, critic = task_for(name, normalized), "vf" if name in ON_POLICY else "qf"
    layers = [16, 8] if name == "DQN" else {"pi": [16, 8], critic: [12]}
    model = shaken(name, task, normalized, policy_kwargs={"net_arch": layers})
    tenon.Agent(Noise, getattr(tenon, name)(), env_kwargs=task, start_from=model).save("a.tenon")
    agent, env = tenon.load("a.tenon"), Noise(**task)
    assert_acts_alike(agent, model, env)

    seen, normalization = env.seen(), model.get_vec_normalize_env()
    tensor = model.policy.obs_to_tensor(shown(model, seen))[0]
    unit = np.sqrt(normalization.ret_rms.var) if normalized else 1
    with torch.no_grad():
        if name in ON_POLICY:
            ours, theirs = agent.inspect(seen)["value"], model.policy.predict_values(tensor)
        elif name == "DQN":
            ours, theirs = agent.inspect(seen)["q_values"], model.q_net(tensor)
        else:
            (learner,), action = learners(agent), np.float32([[0.3, -0.6]])
            policy = learner.policy
            view = tenon.replay.trajectory.View(learner.interface.observations.read(seen), None)
            view = policy.normalized(
                tenon.policy.chain.without_offsets(view, policy.observations.origins())
            )
            ours = policy.raw_value(learner.state.critic.values(view, action), learner.settings)
            theirs = torch.cat(model.critic(tensor, torch.tensor(action)))
    assert_allclose(np.ravel(ours), unit * theirs.numpy().ravel(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("observation", "action", "activation", "normalized"),
    [
        ("Dict", "MultiDiscrete", torch.nn.ELU, True),
        ("Dict", "MultiBinary", torch.nn.LeakyReLU, False),
        ("grid", "Discrete", torch.nn.SiLU, True),
        ("Discrete", "Box", torch.nn.ReLU, False),
    ],
)
def test_other_spaces_and_activations_carry_over_and_export(
    observation, action, activation, normalized
):
    task = {"observation": observation, "action": action}
    model = shaken("PPO", task, normalized, policy_kwargs={"activation_fn": activation})
    agent = tenon.Agent(Noise, tenon.PPO(), env_kwargs=task, start_from=model)
    assert_acts_alike(agent, model, Noise(**task))
    agent.save("agent.tenon")
    assert not command("export agent.tenon --out policy.c")


@pytest.mark.parametrize(("name", "other"), [("PPO", "SAC"), ("SAC", "PPO"), ("TD3", "SAC")])
def test_another_algorithm_takes_the_policy_alone(name, other, capsys):
    model = shaken(name, task := task_for(name, True), True)
    agent = tenon.Agent(Noise, getattr(tenon, other)(), env_kwargs=task, start_from=model)
    assert f"Took the policy of Stable-Baselines3's {name}" in capsys.readouterr().out
    assert_acts_alike(agent, model, Noise(**task))


def test_the_spread_of_exploration_carries_over():
    for name, tolerance in (("PPO", 0.05), ("SAC", 0.25)):
        model, env = shaken(name, {}, policy_kwargs={"log_std_init": -1}), Noise()
        seen, agent = (
            env.reset(seed=0)[0],
            tenon.Agent(Noise, getattr(tenon, name)(), start_from=model),
        )
        ours, theirs = (x.predict(np.tile(seen, (4000, 1)))[0].std(0) for x in (agent, model))
        assert_allclose(ours, theirs, rtol=tolerance)


PENDULUM, CARTPOLE = "Pendulum-v1", "CartPole-v1"
SMALL = {"policy_kwargs": {"net_arch": [64, 64]}, "learning_rate": 1e-3}
TRAINED = {
    "PPO": (CARTPOLE, 25_000, True, {"n_steps": 256}),
    "A2C": (CARTPOLE, 40_000, True, {}),
    "TRPO": (CARTPOLE, 30_000, False, {"n_steps": 256}),
    "SAC": (PENDULUM, 7000, True, SMALL),
    "TD3": (PENDULUM, 12_000, False, SMALL),
    "DQN": (
        CARTPOLE,
        30_000,
        False,
        SMALL | {"target_update_interval": 250, "train_freq": 4, "batch_size": 64},
    ),
}


@pytest.mark.parametrize("name", TRAINED)
def test_the_score_does_not_dip_when_it_trains_on(name):
    env, steps, normalized, options = TRAINED[name]
    copies = make_vec_env(env, 8 if name in ON_POLICY else 1, seed=0)
    copies = VecNormalize(copies) if normalized else copies
    model = MODELS[name]("MlpPolicy", copies, seed=0, **deepcopy(options)).learn(steps)
    agent, metrics = tenon.Agent(env, getattr(tenon, name)(), start_from=model), []
    first = agent.evaluate(20).mean
    agent.learn(30_000, evaluate_every=3000, evaluate_episodes=20, callback=metrics.append)
    scores = [x["evaluation_return"] for x in metrics if "evaluation_return" in x]
    print(name, round(first), np.round(scores))
    assert first > (-300 if env == PENDULUM else 100), "the model has learnt something to lose"
    assert min(scores) > first - 0.1 * abs(first)


def test_a_lost_vecnormalize_and_another_gamma_are_pointed_out():
    for name in ("PPO", "SAC"):
        model = shaken(name, task := {"observation": "grid"}, True, gamma=0.9)
        model.save("model.zip")
        with pytest.warns(TenonWarning, match="pass gamma=0.9"):
            tenon.Agent(Noise, getattr(tenon, name)(), env_kwargs=task, start_from=model)
        with pytest.raises(TenonError, match="inside a VecNormalize, and was loaded without it"):
            tenon.Agent(
                Noise, tenon.PPO(), env_kwargs=task, start_from=MODELS[name].load("model.zip")
            )


def test_what_cannot_be_carried_says_what_to_do():
    model = sb3.PPO("MlpPolicy", CARTPOLE)
    model.save("model.zip")
    flipped = sb3.PPO("MlpPolicy", CARTPOLE)
    flipped.policy._predict = lambda *a, predict=flipped.policy._predict, **k: 1 - predict(*a, **k)
    cases = {
        "never opens. Load it yourself": "model.zip",
        "PyTorch module": model.policy,
        "Tenon has no RecurrentPPO. Clone": sb3_contrib.RecurrentPPO("MlpLstmPolicy", CARTPOLE),
        "use_sde.*Clone": sb3.PPO("MlpPolicy", PENDULUM, use_sde=True),
        "not those that its dense layers give": flipped,
        "Wrap the environment": sb3.PPO("MlpPolicy", VecFrameStack(make_vec_env(CARTPOLE), 2)),
    }
    for message, source in cases.items():
        with pytest.raises(TenonError, match=message):
            tenon.Agent(CARTPOLE, tenon.PPO(), start_from=source)
    with pytest.raises(TenonError, match="as start_from"):
        tenon.Agent(CARTPOLE, model)
    with pytest.raises(TenonError, match="PyTorch's"):
        tenon.Agent(CARTPOLE, tenon.PPO(encoder=torch.nn.Linear(4, 4)))


def test_the_docs_code_runs_and_its_clone_plays_like_the_model():
    page = (Path(__file__).parents[3] / "docs" / "from-stable-baselines3.md").read_text("utf-8")
    names = {}
    for block in re.findall(r"```py\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    theirs, ours = (x.evaluate(20).mean for x in (names["teacher"], names["clone"]))
    assert ours > 0.9 * theirs > 100
