"""Tenon's features, and one small task in which any of them can be put together."""

from dataclasses import dataclass
from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import tenon

LENGTH = 5
SEEN = spaces.Dict(
    {key: spaces.Box(-9, 9, (2,)) for key in ("achieved_goal", "desired_goal", "observation")}
)
MASK = np.array([1, 1, 0, 1, 1, 1], bool)

ALGORITHMS = ("PPO", "A2C", "TRPO", "SAC", "TD3", "DQN", "IQL", "BC")
KINDS = ("JAX", "vector", "ready-made", "Spaces", "game", "SelfPlay")
CALLS = ("explore", "evaluate_every")
SETTINGS = {
    "memory": {"memory": "gru", "memory_size": 4, "sequence_length": 2},
    "frame_stack": {"frame_stack": 2},
    "limits": {"limits": {"cost": 1}},
    "critic_only": {"critic_only": ["observation"]},
    "overlap": {"overlap": True},
    "step_timeout": {"step_timeout": 300},
    "max_failure_rate": {"max_failure_rate": 0.1},
    "restore_environments": {"restore_environments": False},
    "centralized_critic": {"centralized_critic": True},
    "hindsight": {"hindsight": True},
    "prioritized": {"prioritized": True},
}
ARGUMENTS = {
    "budget": {"budget": tenon.Budget(1, 1)},
    "workers": {"workers": 1},
    "num_envs": {"num_envs": 1},
}
# No two of one group can even be written down together.
GROUPS = (
    ALGORITHMS,
    KINDS,
    ("masks", "continuous"),
    CALLS,
    ("data", "data without masks"),
    ("start_from", "start_from a clone"),
    *((name,) for name in (*SETTINGS, *ARGUMENTS, "GAIL")),
)
FEATURES = [name for group in GROUPS for name in group]


def can_be_written(features):
    return all(len(set(features).intersection(group)) < 2 for group in GROUPS)


def action_space(is_continuous):
    return spaces.Box(-1, 1, (2,)) if is_continuous else spaces.MultiDiscrete([3, 3])


def reward_of(achieved, desired, info=None):
    return -abs(achieved - desired).sum(-1)


def seen(place, goal):
    return {"achieved_goal": place, "desired_goal": goal, "observation": goal - place}


class Walk(gym.Env):
    """Each action moves a point, which is paid for being near a goal."""

    observation_space = SEEN
    compute_reward = staticmethod(reward_of)

    def __init__(self, continuous=False, masks=False):
        self.action_space = action_space(continuous)
        self.info = {"cost": 0.5} | ({"action_mask": MASK} if masks else {})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype("f")
        self.time = 0
        return seen(self.place, self.goal), dict(self.info)

    def step(self, action):
        assert self.action_space.contains(action)
        assert "action_mask" not in self.info or action[0] != 2
        self.place, self.time = self.place + np.float32(action) / 4, self.time + 1
        reward, is_late = reward_of(self.place, self.goal), self.time >= LENGTH
        return seen(self.place, self.goal), reward, False, is_late, dict(self.info)


@dataclass(frozen=True)
class JaxWalk:
    continuous: bool = False
    observation_space = SEEN
    max_episode_steps = LENGTH
    compute_reward = staticmethod(reward_of)

    @property
    def action_space(self):
        return action_space(self.continuous)

    def reset(self, key):
        import jax  # Not at the top, where each worker would import it too.

        place, goal = jax.random.uniform(key, (2, 2), minval=-1)
        return (place, goal, 0), seen(place, goal)

    def step(self, key, state, action):
        place, goal, time = state[0] + action / 4, state[1], state[2] + 1
        outcome = reward_of(place, goal), False, time >= LENGTH, {"cost": 0.5}
        return (place, goal, time), seen(place, goal), *outcome


class MaskedJaxWalk(JaxWalk):
    def action_masks(self, state):
        return MASK


class TwoWalks(ParallelEnv):
    possible_agents = ("A", "B")
    compute_reward = staticmethod(reward_of)

    def __init__(self, **task):
        self.walks = {name: Walk(**task) for name in self.possible_agents}

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return self.walks[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._by_agent([walk.reset(seed=seed) for walk in self.walks.values()])

    def step(self, actions):
        results = self._by_agent([walk.step(actions[name]) for name, walk in self.walks.items()])
        self.agents = [name for name in self.agents if not results[3][name]]
        return results

    def _by_agent(self, results):
        return tuple(dict(zip(self.walks, x, strict=True)) for x in zip(*results, strict=True))


class WalkSpaces(tenon.Spaces):
    compute_reward = staticmethod(reward_of)


def task_of(features):
    return {name: name in features for name in ("continuous", "masks")}


def environment_of(features):
    """It, and its `env_kwargs`."""
    task = task_of(features)
    if "JAX" in features:
        return (MaskedJaxWalk if task["masks"] else JaxWalk)(task["continuous"]), None
    if "vector" in features:
        return gym.vector.SyncVectorEnv([lambda: Walk(**task)] * 2), None
    if "ready-made" in features:
        return Walk(**task), None
    if "Spaces" in features:
        return WalkSpaces(SEEN, action_space(task["continuous"])), None
    return (TwoWalks if {"game", "SelfPlay"} & features else Walk), task


@cache
def log_of(**task):
    """Its actions are within the mask and the budget."""
    rng = np.random.default_rng(0)

    def rule(observation, mask=None):
        return rng.uniform(-1, 0.5, 2) if task["continuous"] else rng.permutation([0, 1])

    with tenon.Agent(Walk, rule, env_kwargs=task) as agent:
        return agent.record(20)


def name_of_algorithm(features):
    needs_replay = {"hindsight", "prioritized", "data", "data without masks"} & features
    return next((x for x in ALGORITHMS if x in features), "SAC" if needs_replay else "PPO")


def algorithm_of(features):
    name, log = name_of_algorithm(features), log_of(**task_of(features))
    settings = {"hidden": (8,)} | {
        "PPO": {"rollout_steps": 8, "epochs": 1},
        "TRPO": {"rollout_steps": 8, "epochs": 1},
        "A2C": {"rollout_steps": 8},
        "IQL": {"data": log},
        "BC": {"demonstrations": log},
    }.get(name, {"batch_size": 8, "warmup_steps": 64, "updates_per_step": 0.05, "buffer_size": 999})
    for feature in features & SETTINGS.keys():
        settings |= SETTINGS[feature]
    if {"data", "data without masks"} & features:
        data = log if "data" in features else log_of(**task_of(features - {"masks"}))
        settings |= {"data": data} | ({"pretrain_updates": 1} if "buffer_size" in settings else {})
    algorithm = getattr(tenon, name)(**settings)
    algorithm = tenon.GAIL(log, learner=algorithm) if "GAIL" in features else algorithm
    return tenon.SelfPlay(algorithm) if "SelfPlay" in features else algorithm


def agent_of(features):
    env, env_kwargs = environment_of(features)
    is_copied = not {"vector", "ready-made", "Spaces"} & features
    arguments = {"num_envs": 2 if is_copied else None, "workers": None}
    for feature in features & ARGUMENTS.keys():
        arguments |= ARGUMENTS[feature]
    algorithm = algorithm_of(features)
    if {"start_from", "start_from a clone"} & features:
        kept = features & {"continuous", "masks", "memory", "frame_stack"}
        kept |= features & {"DQN"} if "start_from" in features else {"BC"}
        with tenon.Agent(Walk, algorithm_of(kept), env_kwargs=task_of(features)) as source:
            arguments["start_from"] = source
    return tenon.Agent(env, algorithm, env_kwargs=env_kwargs, progress=False, **arguments)


def explore(agent, features):
    """Runs the user's own loop until an iteration has ended."""
    env = Walk(**task_of(features))
    observation, info = env.reset(seed=0)
    while True:
        action = agent.explore(observation, mask=info.get("action_mask"))
        observation, *outcome, info = env.step(action)
        if metrics := agent.observe(observation, *outcome, info):
            return metrics
        if outcome[-1]:
            observation, info = env.reset()


def learn(agent, features):
    """Trains for one iteration."""
    arguments, reports = {}, []
    if "evaluate_every" in features:
        arguments |= {"evaluate_every": 1, "evaluate_episodes": 1}
    if "evaluate_env" in features:
        kind = TwoWalks if {"game", "SelfPlay"} & features else Walk
        arguments["evaluate_env"] = kind(**task_of(features))
    agent.learn(1, callback=reports.append, **arguments)
    return reports[-1]
