"""Derives all of a run's randomness from one seed, as independent streams.

A generator depends only on the seed, its stream and a counter that the checkpoint already holds. So
no generator's state has to be saved, and using one generator can't affect another.
"""

from enum import IntEnum

import numpy as np

# Many simulators take their seed as a signed 32-bit integer.
_EPISODE_SEEDS = 2**31
_FAR_OFF = 1_000_000_007


class Stream(IntEnum):
    WEIGHTS = 0
    TRAINING = 1
    TRAINING_EPISODES = 2
    EVALUATION = 3
    EVALUATION_EPISODES = 4
    ACTING = 5
    LINEUP = 6
    OVERLAPPING_UPDATES = 7


def generator(seed: int, stream: Stream, counter: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, counter)))


def first_episode_seed(seed: int, stream: Stream) -> int:
    """Returns a stream's first episode seed. Later seeds count up from it, so none repeats."""
    return int(generator(seed, stream).integers(_EPISODE_SEEDS))


def episode_seed(first: int, episode: int) -> int:
    return (first + episode) % _EPISODE_SEEDS


def replacement_seed(seed: int) -> int:
    """Returns the seed to use instead of one whose episode keeps failing."""
    return episode_seed(seed, _FAR_OFF)
