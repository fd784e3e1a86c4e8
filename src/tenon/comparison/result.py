"""The result of a comparison, which prints as a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon.comparison.intervals import Difference, paired_difference
from tenon.errors import TenonError, aligned, brief, nearest, one_line
from tenon.evaluation.scores import Evaluation
from tenon.settings.players import listed


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. It prints as a table that compares each player with the first."""

    evaluations: Mapping[Any, Sequence[Evaluation]]
    """Each player's evaluations by name, one per training seed."""
    seed: int
    """The seed that chose the episodes."""
    is_paired: bool = True
    """Whether all players met the same episodes. If not, the intervals are wider."""
    counted: Mapping[Any, Sequence[Sequence[int]]] | None = None
    """The episode indices that count in each of `evaluations`, or None if all episodes count."""

    def difference(self, a: Any, b: Any, key: str | None = None) -> Difference:
        """Returns `(mean, low, high)`: the mean of `a` minus `b`, and its paired 95% interval.

        It compares returns, or the totals of `info[key]`. If a player has several seeds, the
        interval also covers the variation between them.
        """
        return paired_difference(self._scores(a, key), self._scores(b, key))

    def __str__(self) -> str:
        first, *_ = self.evaluations
        rows = [["", "player", "seeds", "mean", f"less {first}", "95% interval"]]
        for key in (None, *self._keys):
            for name, runs in self.evaluations.items():
                gap = self.difference(name, first, key)
                against = ["", ""] if name == first else [f"{gap.mean:+.4g}", self._interval(gap)]
                title = (key or "return") if name == first else ""
                own = f"{self._scores(name, key).mean():.5g}"
                rows.append([title, str(name), str(len(runs)), own, *against])
        return f"{aligned(rows)}\n\n{self._footnote()}"

    def _interval(self, difference: Difference) -> str:
        return f"{difference.low:.4g} to {difference.high:.4g}"

    def _footnote(self) -> str:
        return one_line(" ".join(self._remarks()))

    def _remarks(self) -> Iterator[str]:
        (first, *_), *_ = self.evaluations.values()
        played = len(first.returns)
        counted = self._scores(next(iter(self.evaluations)), None).shape[1]
        if self.is_paired:
            yield f"All played the same {counted} episodes, of seed {self.seed}."
        else:
            yield f"Each played {counted} episodes of its own, so the results are not paired."
        scores = [
            self._scores(name, key) for name in self.evaluations for key in (None, *self._keys)
        ]
        if not any(np.ptp(own, axis=1).any() for own in scores):
            yield "No player's results vary between them, as if they were all one episode."
        if counted < played:
            yield f"{played - counted} more are left out, as repeats or because of failures."
        for name, runs in self.evaluations.items():
            if failures := sum(run.failures for run in runs):
                yield f"The simulator failed in {failures} of those of {name}."

    @property
    def _keys(self) -> list[str]:
        runs = (run for own in self.evaluations.values() for run in own)
        return list(dict.fromkeys(key for run in runs for key in run.totals))

    def _scores(self, name: Any, key: str | None) -> np.ndarray:
        for kind, given, known in (("player", name, self.evaluations), ("total", key, self._keys)):
            if given not in known and (kind == "player" or given is not None):
                raise TenonError(
                    f"There is no {kind} {brief(given)}.{nearest(given, map(str, known))} There "
                    f"are: {listed(known) or 'none'}."
                )
        # A key that only appears on some events is absent for a player that never met one.
        scores = np.array(
            [
                run.returns if key is None else run.totals.get(key, [0.0] * len(run.returns))
                for run in self.evaluations[name]
            ]
        )
        return (
            scores
            if self.counted is None
            else np.take_along_axis(scores, np.array(self.counted[name]), 1)
        )
