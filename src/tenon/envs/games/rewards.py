"""Reads a turn-based game's rewards so that each is counted once.

A game reports rewards twice: per step in `rewards`, and as a sum since the agent's last move in
`_cumulative_rewards`, which `last()` returns. Custom games often keep only one of the two correct,
so an agent gets its `rewards` plus anything else that was added to its sum.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

from tenon.envs.batch import read_reward
from tenon.envs.games.adapter import read_rewards
from tenon.envs.games.reader import ObservationReader


class _Marked(float):
    """A float that keeps its type when the game adds to it, which shows it wasn't replaced.

    The value alone can't distinguish an unchanged sum from one that was zeroed and earned again.
    """

    def __add__(self, other: Any) -> "_Marked":
        return _Marked(float(self) + read_reward(other))

    def __sub__(self, other: Any) -> "_Marked":
        return _Marked(float(self) - read_reward(other))

    __radd__ = __add__


class _Account:
    """Reconciles one agent's `rewards` with its cumulative sum, over the agent's episode."""

    def __init__(self, total: float) -> None:
        self.total = total
        """The cumulative sum after the latest step."""
        self.paid = 0.0
        """The amount received through `rewards` since the account was last settled."""
        self.has_moved = True
        """Whether the game may have zeroed the sum since it was read. Joining counts as a move."""
        self.is_paid_directly = False
        self.has_missed_a_reward = False
        """Whether the sum has ever missed a reward, which makes it unreliable."""
        self.has_a_conflict = False
        """Whether a step put one amount in `rewards` and added a different one to the sum."""
        self._old = 0.0
        """The part of the sum that has already been settled."""
        self._is_unzeroed = False
        self._largest = 0.0

    def has_taken_in(self, reward: float, total: float | None) -> bool:
        bases = (0.0, self.total) if self.has_moved else (self.total,)
        return total is not None and any(_agree(total, x + reward, abs(reward)) for x in bases)

    def note(self, reward: float, total: float | None) -> None:
        """Records a step. `total` is None if the game keeps no sum for the agent."""
        self._largest, self.paid = max(self._largest, abs(reward)), self.paid + reward
        before = base = self.total
        if self.has_moved:
            self.has_moved = False
            self._old = base = before if before and self._is_kept(reward, total) else 0.0
        self.total = total = base + reward if total is None else float(total)
        if (reward or self.paid) and not self.agree(total, base + reward):
            is_missed = any(self.agree(total, each) for each in (0.0, reward, before))
            self.has_missed_a_reward |= is_missed
            self.has_a_conflict |= bool(reward) and not is_missed

    @property
    def adds_up(self) -> bool:
        """Whether `rewards` account for the sum, which a game may zero between moves too."""
        return self.agree(self.total, self._old + self.paid) or (
            not self.is_paid_directly and self.agree(self.total, self.paid)
        )

    def settle(self) -> float:
        """Settles the account, and returns the reward that appeared only in the sum."""
        direct = 0.0
        if not (self.has_missed_a_reward or self.adds_up):
            direct, self.is_paid_directly = self.total - self._old - self.paid, True
        self.paid, self._old = 0.0, self.total
        return direct

    def agree(self, first: float, second: float) -> bool:
        return _agree(first, second, self._largest)

    def _is_kept(self, reward: float, total: float | None) -> bool:
        """Returns whether the game kept the agent's old sum when the agent moved."""
        if total is None:
            return False
        if self.is_paid_directly:
            self._is_unzeroed = isinstance(total, _Marked)
        elif self.agree(total, self.total + reward):
            self._is_unzeroed = True
        elif self.agree(total, reward):
            self._is_unzeroed = False
        return self._is_unzeroed


class RewardReader:
    """Reads one episode's rewards.

    It is created just before the reset, and `read` is called after the reset and after every step.
    """

    def __init__(self, env: Any, reader: ObservationReader) -> None:
        self._env, self._reader = env, reader
        self._accounts: dict[Any, _Account] = {}
        # These are copied, because comparing with them reveals stale values after a reset or step.
        self._rewards = dict(getattr(env, "rewards", None) or {})
        self._totals = dict(self._sums)
        self._sums_before_reset: Any = self._sums

    def note_move(self, agent: Any) -> None:
        """Records that the agent is about to step, with an action or with None."""
        if account := self._accounts.get(agent):
            account.has_moved = True
            if account.is_paid_directly and account.total and agent in (sums := self._sums):
                sums[agent] = _Marked(account.total)

    def read(
        self, lives: Collection[Any], playing: Collection[Any], is_live: bool
    ) -> dict[Any, float]:
        """Returns the latest `rewards`, without stale ones left by a reset or a dead step."""
        sums, rewards = self._sums, read_rewards(getattr(self._env, "rewards", None) or {})
        if not (self._accounts or is_live or sums is self._sums_before_reset):
            self._totals = {}
        for agent in lives:
            if agent not in self._accounts:
                self._accounts[agent] = _Account(_total(self._totals, agent) or 0.0)
        totals, new = {agent: _total(sums, agent) for agent in lives}, rewards

        def is_new(agent: Any, reward: float) -> bool:
            # A reward that equals the previous one but was added to the sum again is counted
            # through the sum. An agent that is done may have no sum left to add to.
            return reward != self._rewards.get(agent) and (
                agent not in playing or self._accounts[agent].has_taken_in(reward, totals[agent])
            )

        if not is_live:
            new = {agent: reward for agent, reward in rewards.items() if is_new(agent, reward)}
        for agent, account in self._accounts.items():
            account.note(new.get(agent, 0.0), totals[agent])
        self._rewards, self._totals = rewards, dict(sums)
        return new

    def settle(self, agent: Any, is_strict: bool = False) -> float:
        """Returns what `last()` would give the agent now, beyond its `rewards`."""
        account = self._accounts[agent]
        paid, told, adds_up = account.paid, account.total, account.adds_up
        direct = account.settle()
        is_doubtful = account.has_a_conflict if direct else told and not adds_up
        if is_doubtful or (is_strict and not account.agree(told, paid + direct)):
            self._reader.warn_once(
                "last",
                f"Since {agent}'s last turn, the game's rewards add up to {paid:g} for it, but "
                f"last() gives {told:g}. Tenon counts {paid + direct:g}. In each step, zero the "
                "mover's _cumulative_rewards, clear rewards, set that step's, and then call "
                "_accumulate_rewards().",
            )
        return direct

    def close(self, agent: Any) -> None:
        """Deletes the agent's account, so that it gets a new one if it joins again."""
        del self._accounts[agent]

    @property
    def _sums(self) -> Any:
        return getattr(self._env, "_cumulative_rewards", None) or {}


def _total(sums: Mapping[Any, Any], agent: Any) -> float | None:
    total = sums.get(agent)
    if total is None:
        return None
    number = read_reward(total, f"_cumulative_rewards[{agent!r}]")
    return total if isinstance(total, _Marked) else number


def _agree(first: float, second: float, scale: float) -> bool:
    """Returns whether two sums match, allowing for float32 rounding in the game.

    `scale` is the size of the `rewards`. If it is 0, nothing was rounded, so they must be equal.
    """
    return math.isclose(first, second, rel_tol=1e-3 if scale else 0, abs_tol=1e-5 * scale)
