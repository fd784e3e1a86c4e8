"""The public stand-in for an environment."""

from dataclasses import dataclass

from tenon.spaces.tree import Space


@dataclass(frozen=True)
class Spaces:
    """Takes an environment's place, where there is no simulator or your program keeps the loop.

    An agent made with it learns from `data`, or through `explore` and `observe`. To evaluate it,
    pass `env`.
    """

    observation_space: Space
    action_space: Space
