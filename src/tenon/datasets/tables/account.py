"""The account of a table: what became of every line, every reward and every termination."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tenon.datasets.demonstrations.episode import Episode


class Fate(IntEnum):
    """What became of a row. Those from `HEADER` on are reasons for dropping it."""

    OPEN = 0
    IN_A_STEP = 1
    LAST = 2
    """It gave an episode its last observation. Where its own action led isn't known."""
    LENT = 3
    """It only gave values to the blanks after it."""
    HEADER = 4
    SHORT = 5
    TOTAL = 6
    NO_TIME = 7
    REPEATED = 8
    REPLACED = 9
    TWICE = 10
    WILD = 11
    BLANK = 12
    OFF_THE_GRID = 13
    ALONE = 14


class Tally(NamedTuple):
    lines: int
    reward: float
    terminations: int
    first_row: int


class Balance(NamedTuple):
    lines: int
    passed_over: Counter[str]
    """The lines that hold no row, by what they are."""
    by_fate: dict[Fate, Tally]
    reward_in_file: float | None
    """None unless the rewards are a column."""
    reward_in_episodes: float
    terminations_in_episodes: int

    @property
    def dropped(self) -> dict[Fate, Tally]:
        return {fate: x for fate, x in self.by_fate.items() if fate >= Fate.HEADER and x.lines}


class Account:
    """Every row is open until it gets a fate, and `close` refuses a row that never got one."""

    def __init__(
        self,
        lines: int,
        passed_over: Counter[str],
        fates: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> None:
        self.lines, self.passed_over, self.fates = lines, +passed_over, fates
        self._weights = weights
        """The number of lines in each row, where that isn't always one."""
        self._reward: np.ndarray | None = None
        self._reward_in_file: float | None = None
        self.terminal = np.zeros(len(fates), bool)
        """The rows that the table marks as a termination."""

    def watch_rewards(self, column: np.ndarray) -> None:
        """Notes the file's sum, before anything can change the column."""
        self._reward, self._reward_in_file = column, float(np.nansum(column))

    def settle(self, rows: np.ndarray, fate: Fate) -> None:
        """Gives the fate to those of the rows that are still open."""
        self.fates[rows[self.fates[rows] == Fate.OPEN]] = fate

    def tallies(self) -> dict[Fate, Tally]:
        found = {}
        for fate in (fate for fate in Fate if (self.fates == fate).any()):
            own = self.fates == fate
            lines = own.sum() if self._weights is None else self._weights.sum(where=own)
            paid = (
                0 if self._reward is None else self._reward.sum(where=own & ~np.isnan(self._reward))
            )
            ended = np.sum(own & self.terminal)
            found[fate] = Tally(int(lines), float(paid), int(ended), int(own.argmax()))
        return found

    def close(self, episodes: Sequence[Episode]) -> Balance:
        """Checks the rows' fates against the file's lines and against the finished episodes."""
        by_fate = self.tallies()
        kept = by_fate[Fate.IN_A_STEP]
        paid = sum(float(x.rewards.sum()) for x in episodes if x.rewards is not None)
        ended = sum(bool(episode.terminated) for episode in episodes)
        rounding = 0 if self._reward is None else 1e-9 * np.nansum(np.abs(self._reward))
        holds = {
            "rows": Fate.OPEN not in by_fate,
            "lines": self.lines
            == self.passed_over.total() + sum(x.lines for x in by_fate.values()),
            "rewards": self._reward is None or abs(paid - kept.reward) <= rounding,
            "terminations": ended == kept.terminations,
        }
        for what in (what for what, is_true in holds.items() if not is_true):
            raise RuntimeError(f"The table's {what} don't add up. This is a fault in Tenon.")
        return Balance(self.lines, self.passed_over, by_fate, self._reward_in_file, paid, ended)
