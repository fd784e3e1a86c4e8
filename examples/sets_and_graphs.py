"""Observations whose size varies: a set of offers, and a map of roads.

    tenon train --env examples/sets_and_graphs.py:Offers --steps 5e4
    tenon train --env examples/sets_and_graphs.py:Roads --max-elements 10 --max-edges 8 --steps 5e4

Run as a script, it trains on both.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tenon


class Offers(gym.Env):
    """One to twelve offers come from three suppliers. Naming the cheapest one's supplier pays 1."""

    observation_space = spaces.Sequence(
        spaces.Dict(price=spaces.Box(50, 150, ()), supplier=spaces.Discrete(3))
    )
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        prices = rng.choice(np.linspace(50, 150, 21), rng.integers(1, 13), replace=False)
        self.offers = tuple({"price": each, "supplier": rng.integers(3)} for each in prices)
        return self.offers, {}

    def step(self, action):
        cheapest = min(self.offers, key=lambda offer: offer["price"])
        return (), float(action == cheapest["supplier"]), True, False, {}


class Roads(gym.Env):
    """Towns lie on two islands, and two of them are marked. Does a road lead from one to the other?

    The towns alone say nothing about that: it is all in the edges.
    """

    observation_space = spaces.Graph(spaces.Discrete(3), spaces.Box(1, 9, (1,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        sizes = rng.integers(2, 6, 2)
        first, second = np.split(rng.permutation(sizes.sum()), sizes[:1])
        links = [(x[i], rng.choice(x[:i])) for x in (first, second) for i in range(1, len(x))]
        self.connected = rng.integers(2)
        towns = np.zeros(sizes.sum(), int)
        towns[first[0]], towns[rng.choice(first[1:] if self.connected else second)] = 1, 2
        lengths = rng.uniform(1, 9, (len(links), 1)).astype(np.float32)
        self.map = spaces.GraphInstance(towns, lengths, np.array(links))
        return self.map, {}

    def step(self, action):
        return self.map, float(action == self.connected), True, False, {}


def main():
    for env, settings in (
        (Offers, tenon.PPO(max_elements=12)),
        (Roads, tenon.PPO(max_elements=10, max_edges=8)),
    ):
        agent = tenon.Agent(env, settings).learn(50_000)
        print(f"{env.__name__}: {agent.evaluate(500).mean:.0%} right")


if __name__ == "__main__":
    main()
