"""All of a run's randomness, as independent streams of its one seed.

A generator is a function of the seed, its purpose and a counter that the checkpoint holds anyway,
so no generator's state has to be saved, and no use of one can disturb another.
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
    """Where a stream's episode seeds begin. They count up from there, so none repeats."""
    return int(generator(seed, stream).integers(_EPISODE_SEEDS))


def episode_seed(first: int, episode: int) -> int:
    return (first + episode) % _EPISODE_SEEDS


def replacement_seed(seed: int) -> int:
    """Returns the seed to use in the place of one whose episode keeps failing."""
    return episode_seed(seed, _FAR_OFF)
