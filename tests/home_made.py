"""Games as people write them, some with the usual sloppiness."""

import random

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import wrappers

CLOCK = spaces.Box(0, 100, (1,))


class Script(AECEnv):
    """Follows steps `(mover, rewards, events)`. Events are by agent: join, die, cut or vanish.

    Every agent sees the number of the step.
    """

    metadata = {"name": "script"}  # noqa: RUF012

    def __init__(self, steps, late=()):
        self.steps, self.late = steps, late
        self.possible_agents = sorted({mover for mover, _, _ in steps} | set(late))

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return [self.time] if agent in self.agents else None

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, []
        self.rewards, self._cumulative_rewards = {}, {}
        self.terminations, self.truncations, self.infos = {}, {}, {}
        for agent in self.possible_agents:
            if agent not in self.late:
                self._join(agent)
        self.agent_selection = self.steps[0][0]

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            self._was_dead_step(action)
            return
        _, rewards, events = self.steps[self.time]
        for agent, event in events.items():
            if event == "join":
                self._join(agent)
            elif event == "vanish":
                self.agents.remove(agent)
            else:
                (self.terminations if event == "die" else self.truncations)[agent] = True
        self.rewards = dict.fromkeys(self.agents, 0) | rewards
        self.time += 1
        self.agent_selection = self.steps[self.time % len(self.steps)][0]
        self._deads_step_first()

    def _join(self, agent):
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0
        self.terminations[agent] = self.truncations[agent] = False
        self.infos[agent] = {}


def eventful():
    """A moves twice in a row, B leaves, and C joins."""
    steps = [
        ("A", {"A": 1, "B": 2}, {}),
        ("B", {"A": 4, "B": 8}, {"B": "die"}),
        ("A", {"A": 16, "C": 32}, {"C": "join"}),
        ("A", {"A": 64}, {}),
        ("C", {"A": 128, "C": 256}, {"A": "cut", "C": "cut"}),
    ]
    return Script(steps, late="C")


class Relay(ParallelEnv):
    """A plays throughout, B leaves at step 2 and is back at step 4, and C joins at step 3."""

    possible_agents = ("A", "B", "C")
    present = ("AB", "AB", "A", "AC", "ABC", "")

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["A", "B"]
        return {agent: [0] for agent in self.agents}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.agents = list(self.present[self.time])
        left = {agent: agent not in self.agents for agent in actions}
        flags = ({}, left) if self.time == 5 else (left, {})
        seen = {agent: [self.time] for agent in {*actions, *self.agents}}
        return seen, dict.fromkeys(actions, self.time), *flags, {}


class Sloppy(AECEnv):
    """Two sellers, each paid for matching the other's price plus one. It never ends, never zeroes
    `_cumulative_rewards`, returns values where it shouldn't and draws from the global `random`."""

    metadata = {"name": "sloppy"}  # noqa: RUF012

    def __init__(self):
        self.possible_agents = ["seller one", "seller two"]
        self.paid = dict.fromkeys(self.possible_agents, ())

    def observation_space(self, agent):
        return spaces.MultiDiscrete([4, 4])

    def action_space(self, agent):
        return spaces.Discrete(4)

    def observe(self, agent):
        return self.prices

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents
        self.prices = np.array([random.randrange(4), random.randrange(4)])
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = self.agents[0]
        return self.prices, self.infos

    def step(self, action):
        place = self.agents.index(mover := self.agent_selection)
        self.agent_selection = self.agents[1 - place]
        self.rewards = {mover: float(action == (self.prices[1 - place] + 1) % 4)}
        self.rewards[self.agent_selection] = 0.125
        self.prices[place] = action if random.random() < 0.5 else random.randrange(4)
        self.paid = {
            agent: (*paid, self.rewards[agent])[-999:] for agent, paid in self.paid.items()
        }
        self._accumulate_rewards()
        return self.prices, self.rewards, self.terminations, self.truncations, self.infos


def sloppy():
    return wrappers.OrderEnforcingWrapper(wrappers.AssertOutOfBoundsWrapper(Sloppy()))


class Unlike(ParallelEnv):
    """Each sees a cue. The picker must name it, with one option masked, and the dial match it."""

    possible_agents = ("picker", "dial")

    def observation_space(self, agent):
        return spaces.Discrete(2) if agent == "picker" else spaces.Dict(cue=spaces.Box(0, 1, ()))

    def action_space(self, agent):
        return spaces.Discrete(3, start=5) if agent == "picker" else spaces.Box(10, 20, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.cue = list(self.possible_agents), seed % 2
        return self._seen(), {"picker": {"action_mask": [1, 1, 0]}, "dial": {}}

    def step(self, actions):
        assert all(self.action_space(agent).contains(actions[agent]) for agent in self.agents)
        assert actions["picker"] != 7
        rewards = {
            "picker": float(actions["picker"] == 5 + self.cue),
            "dial": 1 - abs(actions["dial"][0] - (12 + 6 * self.cue)) / 10,
        }
        ends, self.agents = dict.fromkeys(self.agents, True), []
        return self._seen(), rewards, ends, {}, {}

    def _seen(self):
        return {"picker": self.cue, "dial": {"cue": self.cue}}


class Secret(ParallelEnv):
    """Both are paid a number that only the seer observes, whatever they do."""

    possible_agents = ("blind", "seer")

    def observation_space(self, agent):
        return spaces.Box(1000, 1001, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.secret = np.random.default_rng(seed).random()
        return {"blind": [1000], "seer": [1000 + self.secret]}, {}

    def step(self, actions):
        self.agents = []
        return {}, dict.fromkeys(actions, self.secret), dict.fromkeys(actions, True), {}, {}


class SecretInState(Secret):
    def reset(self, seed=None, options=None):
        super().reset(seed)
        return {agent: [1000] for agent in self.agents}, {}

    def state(self):
        return {"secret": np.array([self.secret])}
