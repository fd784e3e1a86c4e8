"""Scoring several players on the same episodes."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon.checking import repeating
from tenon.comparison.intervals import Difference, paired_difference
from tenon.comparison.lineup import Lineup, Seated
from tenon.envs.fingerprints import fingerprint
from tenon.errors import TenonError, brief, nearest, warn
from tenon.rollout.evaluation import Evaluation, evaluate
from tenon.settings.players import listed
from tenon.settings.values import SEED, count
from tenon.studies.table import aligned
from tenon.training.scoring import of_learners

_REPEATED_STEPS = 64


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. It prints as a table, with each player set against the first."""

    evaluations: Mapping[Any, Sequence[Evaluation]]
    """By name, one for each of its seeds."""
    seed: int
    """It chose the episodes."""

    def difference(self, a: Any, b: Any, key: str | None = None) -> Difference:
        """`(mean, low, high)` of `a` less `b`: a paired 95% interval.

        It is for the return, or for the total of `info[key]`. Where a name has several seeds, the
        interval covers their spread too.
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
        episodes = len(self.evaluations[first][0].returns)
        return f"{aligned(rows)}\n\nAll played the same {episodes} episodes, of seed {self.seed}."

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
        # A key that only some events bring is absent for a player who never met one.
        return np.array(
            [
                run.returns if key is None else run.totals.get(key, [0.0] * len(run.returns))
                for run in self.evaluations[name]
            ]
        )


def compare(
    players: Mapping[Any, Any], *, env: Any = None, episodes: int = 30, seed: int = 0
) -> Comparison:
    """Has agents and rules play the same episodes, so that luck cancels in their differences.

    Args:
        players: By name, an agent, a function of the observation, or the path of a checkpoint, a
            run or a study. A list of agents or paths stands for the seeds of one training.
        env: Where to play. By default, where the agents were trained.
        seed: Chooses the episodes, as it does for `Agent.evaluate`.
    """
    with closing(Lineup(players, env)) as lineup:
        return compared(lineup, episodes, seed)


def compared(lineup: Lineup, episodes: Any, seed: Any, **options: Any) -> Comparison:
    options |= {"seed": SEED.read("seed", seed)}
    episodes, evaluations = count(2).read("episodes", episodes), dict[Any, list[Evaluation]]()
    scored: set[Any] = set()
    for name, group in lineup.groups.items():
        for player in group:
            with lineup.seated(player) as seated:
                if not evaluations:
                    _require_repeats(seated, options["seed"])
                seating = seated.agent._run.seating
                scored.add(frozenset(x for seat in seating.learning for x in seat.place.agents))
                if seating.is_game and len(scored) > 1:
                    raise TenonError(
                        f"{name} has learnt other seats of the game than the players before it, "
                        "so their returns aren't alike. Compare agents of the same seats."
                    )
                result = seated.agent.evaluate(episodes, **seated.options, **options)
            evaluations.setdefault(name, []).append(of_learners(seating, result))
    return Comparison(evaluations, options["seed"])


def _require_repeats(seated: Seated, seed: int) -> None:
    """With a player's own moves, since random ones might break a simulator."""

    def beginning() -> list[Any]:
        seen: list[Any] = []

        def watch() -> None:
            views = setup.env_batch.seen().items()
            seen.append({name: int(fingerprint(view, 1)[0]) for name, view in views})

        with seated.agent._playing(
            1, **seated.options, seed=seed, max_steps=_REPEATED_STEPS
        ) as setup:
            result = evaluate(setup, watch)
        return [*seen, result]

    first, generators = beginning(), repeating.global_generators()
    if first != (second := beginning()):
        warn(
            "Episodes don't repeat: one player met two different episodes on the same seed, since "
            f"{repeating.cause(first[0] != second[0], generators)}. The players' luck then doesn't "
            f"cancel, and the intervals are wider than they need be. {repeating.REMEDY}"
        )
