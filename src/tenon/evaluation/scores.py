"""Scores players over whole episodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tenon.envs.batch import EnvBatch
from tenon.envs.environment import Environment
from tenon.errors import one_line
from tenon.evaluation.doubts import doubt_about
from tenon.evaluation.episodes import EpisodeResults, counts_changes, play_episodes
from tenon.evaluation.plan import EpisodePlan
from tenon.rollout.players import Player
from tenon.rollout.rules import ClippedRule
from tenon.settings.control import ACTION_CHANGE
from tenon.settings.players import Name
from tenon.spaces.actions import ActionSpace


@dataclass(frozen=True)
class Evaluation:
    """The result of an evaluation: each episode's raw, undiscounted return and its length.

    A length counts the agent's own moves. For each number in `info`, `totals[key]` holds each
    episode's sum, and `finals[key]` its last value. They are 0 and NaN for an episode that never
    had the key. With continuous actions, `totals["action_change"]` holds each episode's sum of
    absolute changes from one action to the next, unless `info` has that key itself.

    In a multi-agent game, these are all means over the agent's own seats, and `by_agent` holds the
    results of every seat.

    `failures` counts the episodes in which the simulator failed. Each was played again.

    In a `DynamicsModel`, `doubt` says why the results can't be believed, and is empty if they can.
    """

    returns: list[float]
    lengths: list[float]
    by_agent: Mapping[Any, "Evaluation"] = field(default_factory=dict)
    # Equality ignores these fields, since `info` may hold clock readings.
    totals: Mapping[str, list[float]] = field(default_factory=dict, compare=False)
    finals: Mapping[str, list[float]] = field(default_factory=dict, compare=False)
    failures: int = field(default=0, compare=False)
    doubt: str = field(default="", compare=False)

    @property
    def mean(self) -> float:
        """The mean of `returns`."""
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        """The standard deviation of `returns`."""
        return float(np.std(self.returns))

    def __str__(self) -> str:
        return (
            f"mean return {self.mean:.6g}, std {self.std:.4g}, over {len(self.returns)} episodes "
            f"of mean length {np.mean(self.lengths):.6g}"
            + f", of which {self.failures} failed and were played again" * bool(self.failures)
            + f"\n{self.doubt}" * bool(self.doubt)
        ) + "".join(f"\n  {one_line(name)}: {own}" for name, own in self.by_agent.items())


class EvaluationSetup(NamedTuple):
    """Everything needed to play a plan's episodes."""

    players: Mapping[Name, Player]
    environment: Environment
    env_batch: EnvBatch
    plan: EpisodePlan


def evaluate(
    setup: EvaluationSetup,
    scored: Sequence[Name],
    watch: Callable[[], None] = lambda: None,
    announce: Callable[[Mapping[Name, float]], None] = lambda returns: None,
) -> Evaluation:
    """Plays the plan's episodes. In a game, the result is the mean over the `scored` agents.

    It calls `watch` at every step, and `announce` with the agents' returns after every episode.
    """
    players, environment, envs, plan = setup

    def play_round(count: int) -> list[tuple[EpisodeResults, int] | None]:
        played = play_episodes(envs, count, players, plan.rng, plan.cap, watch)
        return [None if copy in played.failed else (played, copy) for copy in range(count)]

    episodes = []
    for played, copy in plan.play(envs, play_round):
        episodes.append((played, copy))
        announce({name: returns[copy] for name, returns in played.returns.items()})
    plan.warn_of(sum(copy in played.unfinished for played, copy in episodes))
    by_agent = {
        name: _evaluation_of(name, spec.interface.actions, episodes)
        for name, spec in envs.specs.items()
    }
    own = by_agent.pop(None, None) or mean_of({name: by_agent[name] for name in scored})
    plan.returns = own.returns
    if environment.model:
        clipped = rule.clipped_share if isinstance(rule := players[None], ClippedRule) else 0.0
        own = replace(own, doubt=doubt_about(own.totals, own.lengths, clipped))
    return replace(own, by_agent=by_agent, failures=plan.failures)


def _evaluation_of(
    name: Name, actions: ActionSpace, episodes: Sequence[tuple[EpisodeResults, int]]
) -> Evaluation:
    meters = [played.meters[name][copy] for played, copy in episodes]
    keys = dict.fromkeys(key for each in meters for key in each.totals)
    if counts_changes(actions) and ACTION_CHANGE not in keys:
        keys[ACTION_CHANGE] = None
        for each in meters:
            changes = each.action_changes(actions)
            each.totals[ACTION_CHANGE], each.finals[ACTION_CHANGE] = (
                float(changes.sum()),
                float(changes[-1]),
            )
    return Evaluation(
        [played.returns[name][copy] for played, copy in episodes],
        [played.lengths[name][copy] for played, copy in episodes],
        totals={key: [each.totals.get(key, 0.0) for each in meters] for key in keys},
        finals={key: [each.finals.get(key, np.nan) for each in meters] for key in keys},
    )


def mean_of(by_agent: Mapping[Any, Evaluation]) -> Evaluation:
    """Averages the agents' results per episode. A key's mean covers the agents that have it."""

    def by_key(tables: list[Mapping[str, list[float]]]) -> dict[str, list[float]]:
        keys = dict.fromkeys(key for table in tables for key in table)
        return {key: np.mean([x[key] for x in tables if key in x], 0).tolist() for key in keys}

    each = by_agent.values()
    returns, lengths = np.mean([(own.returns, own.lengths) for own in each], axis=0).tolist()
    totals, finals = by_key([own.totals for own in each]), by_key([own.finals for own in each])
    return Evaluation(returns, lengths, totals=totals, finals=finals)
