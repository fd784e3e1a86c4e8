"""A market in which sellers take turns to set prices, under logit demand.

The demand and its default numbers are those of Calvano et al. (2020), and the turn-taking is that
of Maskin and Tirole (1988).
"""

import string
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from pettingzoo import AECEnv

from tenon.settings.values import NOT_NEGATIVE, NUMBER, POSITIVE, count


class Market(AECEnv):  # type: ignore[misc]
    """A game in which one seller sets its price each turn, and then all earn a period's profit.

    A seller observes the index of each seller's price, its own first and the others in turn order.
    The prices are evenly spaced, from one step below the Nash price to one step above the monopoly
    price.
    """

    metadata = {"name": "Market-v0", "render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        sellers: int = 2,
        prices: int = 6,
        turns: int = 100,
        cost: float = 1.0,
        quality: float = 2.0,
        differentiation: float = 0.25,
    ) -> None:
        super().__init__()
        sellers, prices = (
            count(2, 26).read("sellers", sellers),
            count(4, 1000).read("prices", prices),
        )
        self.turns = count().read("turns", turns)
        self.cost = NOT_NEGATIVE.read("cost", cost)
        self.quality = NUMBER.read("quality", quality)
        self.differentiation = POSITIVE.read("differentiation", differentiation)
        self.possible_agents = list(string.ascii_uppercase[:sellers])
        self.np_random, _ = seeding.np_random()
        self._observation_space = spaces.MultiDiscrete([prices] * sellers)
        self._action_space = spaces.Discrete(prices)

        # At an optimum, the margin equals the differentiation divided by the others' share.
        self.nash_price = self._price_at(lambda share: 1 - share)
        self.monopoly_price = self._price_at(lambda share: 1 - sellers * share)
        step = (self.monopoly_price - self.nash_price) / (prices - 3)
        self.prices = self.nash_price + step * np.arange(-1, prices - 1)

    def shares(self, prices: np.ndarray) -> np.ndarray:
        """Returns each seller's share of the buyers, who may also buy nothing."""
        appeal = (self.quality - prices) / self.differentiation
        return np.exp(appeal - np.logaddexp.reduce(appeal, initial=0))

    def profits(self, prices: Any) -> np.ndarray:
        """Returns each seller's profit in one period."""
        prices = np.broadcast_to(prices, len(self.possible_agents))
        return (prices - self.cost) * self.shares(prices)

    def observation_space(self, agent: str) -> spaces.MultiDiscrete:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Discrete[Any]:
        return self._action_space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        if seed is not None:
            self.np_random, _ = seeding.np_random(seed)
        self.agents = list(self.possible_agents)
        self.agent_selection = self.agents[0]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict[str, Any]] = {agent: {} for agent in self.agents}
        self._chosen = self.np_random.integers(len(self.prices), size=len(self.agents)).tolist()
        self._turn = 0

    def observe(self, agent: str) -> np.ndarray:
        place = self.possible_agents.index(agent)
        return np.array(self._chosen[place:] + self._chosen[:place])

    def state(self) -> np.ndarray:
        return self.prices[self._chosen].astype(np.float32)

    def step(self, action: Any) -> None:
        if self.truncations[self.agent_selection]:
            self._was_dead_step(action)
            return
        if not 0 <= action < len(self.prices):
            raise ValueError(f"The action must be the number of a price, not {action}.")
        self._chosen[self._turn % len(self.agents)] = int(action)
        self._cumulative_rewards[self.agent_selection] = 0.0
        profits = self.profits(self.prices[self._chosen]).tolist()
        self.rewards = dict(zip(self.agents, profits, strict=True))
        self._accumulate_rewards()
        self._turn += 1
        self.agent_selection = self.agents[self._turn % len(self.agents)]
        if self._turn == self.turns:
            self.truncations = dict.fromkeys(self.agents, True)

    def _price_at(self, others_share: Callable[[float], float]) -> float:
        """Returns the common price whose margin is `differentiation / others_share(share)`."""
        low, high = self.cost, max(self.cost, self.quality) + 50 * self.differentiation
        for _ in range(100):
            price = (low + high) / 2
            share = self.shares(np.full(len(self.possible_agents), price))[0]
            too_high = (price - self.cost) * others_share(share) > self.differentiation
            low, high = (low, price) if too_high else (price, high)
        return price
