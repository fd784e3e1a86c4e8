"""Tunes the inventory's rule, or measures what budgets, whole numbers and start_from give.

python -m benchmarks.inventory tune | rule | ordinal | product | items
"""

import argparse
import time
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import tenon
from benchmarks.speed import row, table
from tenon.tasks.inventory import Inventory, base_stock, shop
from tenon.tasks.inventory.rule import orders

ENV = "tenon/Inventory-v0"
SETTINGS = {"gamma": 0.95, "gae_lambda": 0.8}


def tuned(count, episodes=100):
    """Changes one level at a time, for as long as that raises the profit on the same customers."""
    env, products = Inventory(count), shop.PRODUCTS.first(count)
    asked = np.stack([(env.reset(seed=n), env.asked)[1] for n in range(episodes)], axis=1)

    def profits(levels):
        stock = np.tile((2 * products.demand).astype(int), (len(levels), episodes, 1))
        ordered, total = np.zeros((*stock.shape, shop.LONGEST_LEAD_TIME - 1), int), 0
        for customers in asked[: shop.DAYS]:
            order = orders(levels[:, None], stock + ordered.sum(-1), shop.usual_truck(products))
            stock, ordered, _, profit = shop.day(products, stock, ordered, order, customers)
            total += profit.mean(-1)
        return total

    best = (products.demand * (products.lead_time + 2)).astype(int)
    moves = np.vstack([0 * best, *(n * np.eye(count, dtype=int) for n in (-3, -1, 1, 3))])
    while move := profits(best + moves).argmax():
        best += moves[move]
    return tuple(best.tolist())


def agent(products, algorithm, catalogue="hidden", **options):
    budget = tenon.Budget(Inventory(products).weights, "truck")
    task = {"products": products, "catalogue": catalogue}
    return tenon.Agent(ENV, algorithm, env_kwargs=task, budget=budget, workers=0, **options)


def score(player):
    return player.evaluate(100, seed=1).mean


def against_the_rule(seeds, steps=1e6):
    began = time.monotonic()
    agents = [agent(5, tenon.PPO(**SETTINGS), seed=seed).learn(steps) for seed in seeds]
    print(f"{(time.monotonic() - began) / len(seeds):.0f} s of training for each")
    print(tenon.compare({"rule": base_stock, "PPO": agents}, episodes=100, seed=1))


def carried_to_more_products(seeds, steps=1e6):
    """Trains on three products that are new in each episode, and plays the usual five."""
    algorithm, agents = tenon.PPO(items=["products", "stock", "ordered"], **SETTINGS), []
    for seed in seeds:
        three = agent(3, algorithm, "random", seed=seed).learn(steps)
        agents.append(agent(5, algorithm, "shown", start_from=three, progress=False))
    print(tenon.compare({"rule": base_stock, "PPO": agents}, episodes=100, seed=1))


class Newsvendor(gymnasium.Env):
    """Three orders for one day. The reward is the profit, in % of what the forecast promises."""

    observation_space = Box(0, 1, (3,))

    def __init__(self, most):
        self.most, self.action_space = most, Box(0, most, (3,), np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.forecast = self.np_random.uniform(0.1, 0.8, 3).astype(np.float32)
        return self.forecast, {}

    def step(self, action):
        asked = self.np_random.poisson(self.most * self.forecast)
        profit = 2 * np.minimum(action, asked).sum() - action.sum()
        return self.forecast, 100 * profit / (self.most * self.forecast.sum()), True, False, {}


def ordinal(seeds):
    def on_the_inventory(algorithm, seed, steps):
        return score(agent(3, algorithm, seed=seed).learn(steps))

    def as_a_newsvendor(most, algorithm, seed, steps):
        trained = tenon.Agent(Newsvendor, algorithm, env_kwargs={"most": most}, seed=seed)
        return trained.learn(steps).evaluate(2000, seed=1).mean

    ppo, sac = tenon.PPO(**SETTINGS), tenon.SAC(gamma=0.95, hidden=(64, 64))
    table("Task", "Algorithm", "Steps", "ordinal=True", "ordinal=False")
    for task, trained, algorithm, steps in (
        ("Newsvendor, 0 to 60", partial(as_a_newsvendor, 60), ppo, 3e4),
        ("Newsvendor, 0 to 60", partial(as_a_newsvendor, 60), sac, 5e3),
        ("Newsvendor, 0 to 100", partial(as_a_newsvendor, 100), ppo, 3e4),
        ("Inventory", on_the_inventory, ppo, 2e5),
        ("Inventory", on_the_inventory, sac, 2e4),
    ):
        kinds = (replace(algorithm, ordinal=each) for each in (True, False))
        cells = (" / ".join(f"{trained(x, n, steps):.0f}" for n in seeds) for x in kinds)
        row(task, type(algorithm).__name__, f"{steps:,.0f}", *cells)


def with_a_product_added(seeds, steps=3e5):
    table("Seed", f"Fresh, {steps:,.0f} steps", "Carried, at first", "Carried, a third of them")
    for seed in seeds:
        old, fresh = (agent(n, tenon.PPO(**SETTINGS), seed=seed).learn(steps) for n in (3, 4))
        carried = agent(4, tenon.PPO(**SETTINGS), seed=seed, start_from=old, progress=False)
        scores = score(fresh), score(carried), score(carried.learn(steps / 3))
        row(str(seed), *map("{:.0f}".format, scores))


if __name__ == "__main__":
    tasks = {"rule": against_the_rule, "ordinal": ordinal, "product": with_a_product_added}
    tasks["items"] = carried_to_more_products
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["tune", *tasks])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    if given.task == "tune":
        print({count: tuned(count) for count in range(1, 6)})
    else:
        tasks[given.task](given.seeds)
