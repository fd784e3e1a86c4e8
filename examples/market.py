"""PPO and DQN as rival sellers. Do they compete, or learn to keep prices high?

python examples/market.py [STEPS]
"""

import sys

import numpy as np
import pettingzoo

import tenon

steps = sys.argv[1] if len(sys.argv) > 1 else 200_000
agent = tenon.Agent("tenon/Market-v0", {"A": tenon.PPO(), "B": tenon.DQN()}).learn(steps)

env = pettingzoo.make("aec", "tenon/Market-v0")
market, periods = env.unwrapped, []
for episode in range(20):
    env.reset(seed=episode)
    for _ in range(market.turns):
        seller = env.agent_selection
        env.step(agent.act(env.observe(seller), name=seller))
        periods.append([env.state(), list(env.rewards.values())])
prices, profits = np.mean(periods, axis=0)

rows = {
    "Nash": (market.nash_price, market.profits(market.nash_price)[0]),
    "A (PPO)": (prices[0], profits[0]),
    "B (DQN)": (prices[1], profits[1]),
    "Monopoly": (market.monopoly_price, market.profits(market.monopoly_price)[0]),
}
print(f"{'':10}{'Price':>8}{'Profit':>8}")
for name, (price, profit) in rows.items():
    print(f"{name:10}{price:8.3f}{profit:8.3f}")
