"""Scoring players over whole episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenon.collection.players import Player
from tenon.collection.stage import Stage
from tenon.errors import warn
from tenon.seeding import Stream, episode_seed, first_episode_seed, generator
from tenon.settings.players import Name

DEFAULT_MAX_STEPS = 10_000
"""Where an episode is cut unless the user gives a limit, or the environment a longer one."""


@dataclass(frozen=True)
class Evaluation:
    """Each episode's raw, undiscounted return, and its length in the agent's own moves.

    In a game these are means over the agents, and `by_agent` has each one's.
    """

    returns: list[float]
    lengths: list[float]
    by_agent: Mapping[Any, "Evaluation"] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))

    def __str__(self) -> str:
        return (
            f"mean return {self.mean:.6g}, std {self.std:.4g}, over {len(self.returns)} episodes "
            f"of mean length {np.mean(self.lengths):.6g}"
        ) + "".join(f"\n  {name}: {own}" for name, own in self.by_agent.items())


def evaluate(
    players: Mapping[Name, Player],
    stage: Stage,
    episodes: int,
    seed: int,
    max_steps: int | None,
    time_limit: int | None,
) -> Evaluation:
    """Plays in rounds of one episode for each copy.

    Taking episodes as they finish would count more of the short ones.
    """
    rng = generator(seed, Stream.EVALUATION)
    first_seed = first_episode_seed(seed, Stream.EVALUATION_EPISODES)
    by_agent = {name: Evaluation([], []) for name in stage.roles}
    unfinished = 0
    cap = max_steps or max(time_limit or 0, DEFAULT_MAX_STEPS)
    for first in range(0, episodes, stage.size):
        count = min(stage.size, episodes - first)
        stage.reset([episode_seed(first_seed, first + copy) for copy in range(count)])
        played = stage.play_out(count, players, rng, cap)
        unfinished += played.unfinished
        for name, own in by_agent.items():
            own.returns.extend(played.returns[name])
            own.lengths.extend(played.lengths[name])
    if unfinished and max_steps is None:
        warn(
            f"{unfinished} of {episodes} evaluation episodes had not ended after "
            f"{cap:,} steps, and were cut there. Set max_steps to choose the limit."
        )
    if None in by_agent:
        return by_agent[None]
    returns, lengths = np.mean([(own.returns, own.lengths) for own in by_agent.values()], axis=0)
    return Evaluation(returns.tolist(), lengths.tolist(), by_agent)
