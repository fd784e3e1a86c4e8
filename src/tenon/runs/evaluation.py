"""Scoring a policy over whole episodes."""

from dataclasses import dataclass

import numpy as np

from tenon.collection.collector import Behaviour
from tenon.collection.source import Source
from tenon.errors import warn
from tenon.seeding import Stream, episode_seed, first_episode_seed, generator

DEFAULT_MAX_STEPS = 10_000
"""Where an episode is cut unless the user gives a limit, or the environment a longer one."""


@dataclass(frozen=True)
class Evaluation:
    """Each episode's raw, undiscounted return, and its length in steps."""

    returns: list[float]
    lengths: list[int]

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
        )


def evaluate(
    behaviour: Behaviour,
    source: Source,
    episodes: int,
    seed: int,
    deterministic: bool,
    max_steps: int | None,
    time_limit: int | None,
) -> Evaluation:
    """Plays in rounds of one episode for each slot.

    Taking episodes as they finish would count more of the short ones.
    """
    rng = None if deterministic else generator(seed, Stream.EVALUATION)
    first_seed = first_episode_seed(seed, Stream.EVALUATION_EPISODES)
    width = source.interface.actions.width
    returns: list[float] = []
    lengths: list[int] = []
    unfinished = 0
    cap = max_steps or max(time_limit or 0, DEFAULT_MAX_STEPS)
    for first in range(0, episodes, source.size):
        count = min(source.size, episodes - first)
        source.reset([episode_seed(first_seed, first + slot) for slot in range(count)])
        active = np.arange(source.size) < count
        total, length = np.zeros(source.size), np.zeros(source.size, int)
        for _ in range(cap):
            decision = behaviour(source.view, rng)
            outcome = source.step(decision[:, :width], active.tolist())
            total += np.where(active, outcome.reward, 0)
            length += active
            active &= ~np.logical_or(outcome.terminated, outcome.truncated)
            if not active.any():
                break
        unfinished += int(active.sum())
        returns += total[:count].tolist()
        lengths += length[:count].tolist()
    if unfinished and max_steps is None:
        warn(
            f"{unfinished} of {episodes} evaluation episodes had not ended after "
            f"{cap:,} steps, and were cut there. Set max_steps to choose the limit."
        )
    return Evaluation(returns, lengths)
