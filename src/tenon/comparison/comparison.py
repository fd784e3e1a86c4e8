"""Scores several players on the same episodes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenon.comparison.intervals import Difference, paired_difference
from tenon.comparison.lineup import Lineup
from tenon.envs import repeating
from tenon.errors import TenonError, brief, nearest, one_line, warn
from tenon.evaluation.budgets import OverBudgetError
from tenon.evaluation.plan import EpisodePlan
from tenon.evaluation.scores import Evaluation, evaluate
from tenon.settings.players import listed
from tenon.settings.values import SEED, count
from tenon.studies.table import aligned
from tenon.training.scoring import warn_if_returns_cancel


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
                mean, low, high = self.difference(name, first, key)
                against = (
                    ["", ""] if name == first else [f"{mean:+.4g}", f"{low:.4g} to {high:.4g}"]
                )
                title = (key or "return") if name == first else ""
                own = f"{self._scores(name, key).mean():.5g}"
                rows.append([title, str(name), str(len(runs)), own, *against])
        return f"{aligned(rows)}\n\n{one_line(' '.join(self._remarks()))}"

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


def compare(
    players: Mapping[Any, Any],
    *,
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    episodes: int = 30,
    seed: int | None = None,
) -> Comparison:
    """Plays agents and rules on the same episodes, so that luck cancels in their differences.

    Args:
        players: Maps each name to an agent, a function of the observation, or the path of a
            checkpoint, a run or a study. A list of agents or paths means one training's seeds. An
            agent's baseline joins them by itself, as the first player.
        env: The environment to play in. The default is the one that the agents were trained in.
        env_kwargs: Arguments of that environment to change, such as a gain that may be off.
        seed: Chooses the episodes, as in `Agent.evaluate`. The default is the lowest seed, from 0,
            whose episodes weren't used to select one of the players as a `best.tenon`.
    """
    with closing(Lineup(players, env, env_kwargs)) as lineup:
        return compared(lineup, episodes, seed)


def compared(lineup: Lineup, episodes: Any, seed: Any = None, **options: Any) -> Comparison:
    seed = lineup.avoid_the_selecting_episodes() if seed is None else SEED.read("seed", seed)
    options |= {"seed": seed, "episodes": count(2).read("episodes", episodes)}
    evaluations, plans = dict[Any, list[Evaluation]](), list[EpisodePlan]()
    scored: set[Any] = set()
    cause = None
    for name, player in ((name, x) for name, group in lineup.groups.items() for x in group):
        with lineup.seated(player) as seated, _blaming(name):
            seating = seated.agent._run.seating
            scored.add(frozenset(x for seat in seating.learning for x in seat.place.agents))
            if seating.is_game and len(scored) > 1:
                raise TenonError(
                    f"{name} has learnt other seats of the game than the players before it, "
                    "so their returns aren't alike. Compare agents of the same seats."
                )
            with seated.agent._playing(**seated.options, **options) as (setup, seats):
                result = evaluate(setup, seats)
            cause = cause if plans else seated.options["env"].why_episodes_differ(setup)
        warn_if_returns_cancel(seating, result)
        evaluations.setdefault(name, []).append(replace(result, by_agent={}))
        plans.append(setup.plan)
    starts = [plan.starts[: plan.distinct] for plan in plans]
    shared = set.intersection(*map(set, starts))
    failures_explain_it = len(shared) > 1 and any(plan.has_met_a_failure for plan in plans)
    if len(shared) < min(map(len, starts)) and not (cause or failures_explain_it):
        cause = "its instances differ from each other, or its failures gave each player others"
    if cause:
        warn(
            f"Episodes don't repeat: the same seed gave two different episodes, since {cause}. The "
            f"players' luck then doesn't cancel, and the intervals are wider. {repeating.REMEDY}"
            + " If it walks through its own data, pass its id, class or function, and no instance."
            * (not lineup.task.environment.can_be_copied)
        )
    if cause or len(shared) == options["episodes"]:
        return Comparison(evaluations, seed, is_paired=not cause)
    places = iter([n for n, start in enumerate(own) if start in shared] for own in starts)
    counted = {name: [next(places) for _ in runs] for name, runs in evaluations.items()}
    return Comparison(evaluations, seed, counted=counted)


@contextmanager
def _blaming(name: Any) -> Iterator[None]:
    try:
        yield
    except OverBudgetError as error:
        raise TenonError(
            f"{name} breaks the budget that another player is held to. {error}. Have it keep "
            "within the budget, or its score is of an easier task."
        ) from None
