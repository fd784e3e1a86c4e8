"""Kuhn and Leduc poker, two small games whose best strategies bluff, and so must be mixed.

tenon train --self-play --env examples/poker.py:Kuhn --steps 1e6
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

FOLD, CALL, RAISE = range(3)


class Rules(NamedTuple):
    deck: tuple[int, ...]
    bets: tuple[int, ...]
    """The size of a raise in each round. A public card is shown before the second."""
    most_raises: int


class Hand(NamedTuple):
    """A position. Each player has paid an ante of 1, and a check is a call of nothing."""

    rules: Rules
    cards: tuple[int, ...]
    """The two players' cards, and then the public one."""
    rounds: tuple[tuple[int, ...], ...] = ((),)
    paid: tuple[int, int] = (1, 1)
    winnings: int | None = None
    """The first player's, once the hand is over."""

    @property
    def mover(self):
        return len(self.rounds[-1]) % 2

    @property
    def legal(self):
        may_raise = self.rounds[-1].count(RAISE) < self.rules.most_raises
        return self.paid[0] != self.paid[1], True, may_raise

    def after(self, action):
        if action == FOLD:
            return self._replace(winnings=self.paid[1] if self.mover else -self.paid[0])
        *earlier, moves = self.rounds
        total = max(self.paid) + (action == RAISE) * self.rules.bets[len(earlier)]
        paid = (self.paid[0], total) if self.mover else (total, self.paid[1])
        hand = self._replace(rounds=(*earlier, (*moves, action)), paid=paid)
        if action == RAISE or not moves:
            return hand
        if len(self.rounds) < len(self.rules.bets):
            return hand._replace(rounds=(*hand.rounds, ()))
        first, second = ((card in self.cards[2:], card) for card in self.cards[:2])
        return hand._replace(winnings=total * ((first > second) - (first < second)))

    def known_to(self, player):
        return player, self.cards[player], self.cards[2 : 1 + len(self.rounds)], self.rounds


@cache
def features(rules, known):
    player, card, public, rounds = known
    moves = np.zeros((len(rules.bets), rules.most_raises + 2, 3), np.int8)
    for number, own in enumerate(rounds):
        moves[number, range(len(own)), own] = 1
    flags = [[player == x for x in range(2)], [card == x for x in range(3)]]
    return np.int8(np.concatenate([*flags, [x in public for x in range(3)], moves.ravel()]))


def observed(hand, player):
    return {
        "observation": features(hand.rules, hand.known_to(player)),
        "action_mask": np.int8(hand.legal),
    }


class Kuhn(AECEnv):
    metadata = {"name": "poker"}  # noqa: RUF012
    rules = Rules(deck=(0, 1, 2), bets=(1,), most_raises=1)

    def __init__(self):
        self.possible_agents = ["first", "second"]
        self.deals = list(itertools.permutations(self.rules.deck, 1 + len(self.rules.bets)))
        example = observed(Hand(self.rules, self.deals[0]), 0)
        self._space = spaces.Dict({k: spaces.MultiBinary(len(x)) for k, x in example.items()})

    def observation_space(self, agent):
        return self._space

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        deal = np.random.default_rng(seed).integers(len(self.deals))
        self.agents = list(self.possible_agents)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self._enter(Hand(self.rules, self.deals[deal]))

    def observe(self, agent):
        return observed(self.hand, self.possible_agents.index(agent))

    def step(self, action):
        if self.hand.winnings is not None:
            return self._was_dead_step(action)
        self._enter(self.hand.after(int(action)))
        return self._accumulate_rewards()

    def _enter(self, hand):
        self.hand, self.agent_selection, won = hand, self.agents[hand.mover], hand.winnings or 0
        self.rewards = {"first": won, "second": -won}
        self.terminations = dict.fromkeys(self.agents, hand.winnings is not None)


class Leduc(Kuhn):
    rules = Rules(deck=(0, 0, 1, 1, 2, 2), bets=(2, 4), most_raises=2)


def exploitability(game, strategy):
    """Returns what a best response wins from `strategy` in a hand, averaged over the two seats.

    `strategy(observation, name)` gives the three actions' probabilities. The result is exact.
    """

    @cache
    def chances(rules, known, legal):
        seen = {"observation": features(rules, known), "action_mask": np.int8(legal)}
        return strategy(seen, game.possible_agents[known[0]])

    def best(player, hands):
        """Returns the value of positions that share their betting, each with its probability."""
        first = next(iter(hands))
        if first.winnings is not None:
            return sum(p * hand.winnings for hand, p in hands.items()) * (1 - 2 * player)
        actions = np.flatnonzero(first.legal).tolist()
        if first.mover != player:
            odds = {x: chances(x.rules, x.known_to(x.mover), x.legal) for x in hands}
            return sum(
                best(player, {x.after(a): p * odds[x][a] for x, p in hands.items()})
                for a in actions
            )
        alike = {}
        for hand, p in hands.items():
            alike.setdefault(hand.known_to(player), {})[hand] = p
        return sum(
            max(best(player, {x.after(a): p for x, p in group.items()}) for a in actions)
            for group in alike.values()
        )

    deals = {Hand(game.rules, x): game.deals.count(x) / len(game.deals) for x in game.deals}
    return (best(0, deals) + best(1, deals)) / 2
