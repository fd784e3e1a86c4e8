"""Scripted rivals in the market, and the most that can be earned against them."""

import itertools

import numpy as np

from tenon.tasks.market import Market


def matcher(prices):
    """Copies the other's price. The best answer gives up today's profit for tomorrow's."""
    return prices[1]


def undercutter(prices):
    """Goes a step below the other, and back to the top from the Nash price."""
    return prices[1] - 1 if prices[1] > 1 else 5


def _round(market, rival, own, theirs):
    """A's profit over its turn and B's, and B's answer."""
    answer = rival(np.array([theirs, own]))
    return sum(market.profits(market.prices[[own, b]])[0] for b in (theirs, answer)), answer


def best_profit(market, rival, policy=None):
    """A's profit over an episode from each pair of prices, by backward induction."""
    options = range(len(market.prices))
    rounds = {(a, b): _round(market, rival, a, b) for a, b in itertools.product(options, repeat=2)}
    allowed = {pair: options if policy is None else [policy(np.array(pair))] for pair in rounds}
    values = np.zeros((len(options), len(options)))
    for _ in range(market.turns // 2):
        later, values = values, values.copy()
        for own, theirs in rounds:
            outcomes = [(a, *rounds[a, theirs]) for a in allowed[own, theirs]]
            values[own, theirs] = max(profit + later[a, b] for a, profit, b in outcomes)
    return values


def share_of_best(policy, rival):
    """Exact, over the uniformly random first prices."""
    return best_profit(Market(), rival, policy).mean() / best_profit(Market(), rival).mean()
