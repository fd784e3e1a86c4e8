"""Compares players in a fitted model, where the model's own error must count too."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from scipy.special import stdtrit

from tenon.comparison.intervals import Difference, paired_difference
from tenon.comparison.lineup import Lineup
from tenon.comparison.result import Comparison
from tenon.dynamics.logged_controller import RETURN, Played
from tenon.dynamics.objective import UNSUPPORTED
from tenon.dynamics.rows import FOLDS
from tenon.envs.jax_envs.fitted import FittedEnv
from tenon.errors import TenonError, one_line
from tenon.evaluation.doubts import CLIPPED, doubt_about
from tenon.evaluation.plan import EpisodePlan
from tenon.evaluation.scores import Evaluation, evaluate, mean_of

LOGGED = "logged"
"""The name under which the controller that made the log joins a comparison."""
_SHARED_ERROR = 0.2
"""A bound on the error that all members have in common, as a share of a difference."""
_FEW_STRETCHES = 10

ByMember = Sequence[Evaluation]


@dataclass(frozen=True, kw_only=True)
class ModelComparison(Comparison):
    """A comparison in a `DynamicsModel`. Each of its `evaluations` is a mean over the members."""

    by_member: Mapping[Any, Sequence[ByMember]]
    real: Mapping[str, np.ndarray]
    """What the logged controller really got, in the rows of the log that each episode covers."""
    usual: Mapping[str, float]
    """Its real means in the rest of the log."""
    logged: Any
    """The logged controller's name."""
    stretches: int
    """The most episodes that could share no row of the log."""

    def difference(self, a: Any, b: Any, key: str | None = None) -> Difference:
        """Returns `(mean, low, high)`: the mean of `a` minus `b`, and its 95% interval.

        The plant is taken to differ from the members as much as they differ from each other. The
        interval also covers luck, unusual episodes, and the model's error about the logged
        controller. It is infinite if either player leaves what the log supports.
        """
        mean, low, _ = paired_difference(self._scores(a, key), self._scores(b, key))
        if a != b and key != UNSUPPORTED and (self._doubt(a) or self._doubt(b)):
            return Difference(mean, -math.inf, math.inf)
        first, second = (self._by_member(name, key) for name in (a, b))
        members, episodes = len(first), len(self.evaluations[a][0].returns)
        # Episodes that share rows of the log share their luck.
        apart = max(min(episodes, self.stretches), 2)
        widening = (
            math.sqrt(episodes / apart) * stdtrit(apart - 1, 0.975) / stdtrit(episodes - 1, 0.975)
        )
        radii = (
            (mean - low) * widening,
            stdtrit(members - 1, 0.975) * (first - second).std(ddof=1) * math.sqrt(1 + 1 / members),
            _SHARED_ERROR * mean,
            *(self._errors_that_the_log_shows(a, b, key) if a != b else ()),
        )
        return Difference(mean, mean - math.hypot(*radii), mean + math.hypot(*radii))

    def _interval(self, difference: Difference) -> str:
        return "can't tell" if math.isinf(difference.low) else super()._interval(difference)

    def _footnote(self) -> str:
        return "\n".join(textwrap.fill(one_line(x), 100) for x in self._remarks())

    def _remarks(self) -> Iterator[str]:
        runs = self.by_member[self.logged][0]
        yield (
            f"All played the same {len(runs[0].returns)} episodes, of seed {self.seed}, in each of "
            f"{len(runs)} members of the model. Training used neither those members nor those "
            "stretches of the log. The intervals include the model's error."
        )
        if self.stretches < _FEW_STRETCHES:
            yield (
                f"Those stretches hold only {self.stretches} separate episodes, which may lack "
                "conditions that matter. A longer log would give better evidence."
            )
        simulated = {key: self._scores(self.logged, key or None).mean() for key in self.real}
        figures = (
            f"{key or 'return'} {own.mean():.5g} (in the model {simulated[key]:.5g})"
            for key, own in self.real.items()
        )
        yield f"The logged controller really had, in these episodes: {', '.join(figures)}."
        yield from (f"{name}: {doubt}" for name in self.evaluations if (doubt := self._doubt(name)))

    def _doubt(self, name: Any) -> str:
        return next((run.doubt for run in self.evaluations[name] if run.doubt), "")

    def _by_member(self, name: Any, key: str | None) -> np.ndarray:
        """Returns the player's mean score in each member."""
        scores = [
            [np.mean(x.returns if key is None else x.totals.get(key, 0.0)) for x in run]
            for run in self.by_member[name]
        ]
        return np.mean(scores, axis=0)

    def _errors_that_the_log_shows(self, a: Any, b: Any, key: str | None) -> Iterator[float]:
        """Yields the model's error about the logged controller, and that of unusual episodes."""
        if (real := self.real.get(key or RETURN)) is None:
            return
        yield real.mean() - self._scores(self.logged, key).mean()
        if real.std():
            gaps = self._scores(a, key).mean(0) - self._scores(b, key).mean(0)
            yield (real.mean() - self.usual[key or RETURN]) / real.std() * gaps.std()


def compared_in(model: FittedEnv, lineup: Lineup, options: dict[str, Any]) -> ModelComparison:
    """Plays everyone in each judging member. The logged controller goes before a lone player."""
    if options.get("max_steps"):
        raise TenonError("max_steps can't apply in a model. Fit it with another episode_steps.")

    def in_each_member(player: Any) -> Iterator[Evaluation]:
        with lineup.seated(player) as seated:
            for model.judge in range(FOLDS):
                with seated.agent._playing(**seated.options, **options) as playing:
                    yield evaluate(*playing)

    try:
        by_member = {x: [[*in_each_member(y)] for y in own] for x, own in lineup.groups.items()}
    finally:
        model.judge = None
    plan = EpisodePlan(options["episodes"], options["seed"], None)
    played = model.played_as_logged([plan.seed_of(n) for n in range(plan.episodes)])
    logged = next(x for x in (LOGGED + "'" * n for n in count()) if x not in by_member)
    own = {logged: [_as_evaluations(played)]}
    by_member = own | by_member if len(by_member) == 1 else by_member | own
    return ModelComparison(
        {name: list(map(_mean_over, runs)) for name, runs in by_member.items()},
        plan.seed,
        by_member=by_member,
        real=played.real,
        usual=model.usual_totals,
        logged=logged,
        stretches=model.stretches,
    )


def _mean_over(members: ByMember) -> Evaluation:
    """Averages the members' evaluations, and judges all their steps together."""
    mean = mean_of(dict(enumerate(members)))
    of_clipping = next((x.doubt for x in members if x.doubt.startswith(CLIPPED)), "")
    return replace(mean, doubt=of_clipping or doubt_about(mean.totals, mean.lengths))


def _as_evaluations(played: Played) -> list[Evaluation]:
    """Returns the logged controller's evaluation in each member."""
    evaluations = []
    for member, lengths in enumerate(played.lengths.tolist()):
        totals = {key: own[member].tolist() for key, own in played.simulated.items()}
        evaluations.append(Evaluation(totals.pop(RETURN), lengths, totals=totals))
    return evaluations
