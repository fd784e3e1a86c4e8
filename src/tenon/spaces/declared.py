"""The public stand-in for an environment."""

from dataclasses import dataclass, field

from tenon.spaces.table_record import TableRecord
from tenon.spaces.tree import Space


@dataclass(frozen=True)
class Spaces:
    """Takes an environment's place, where there is no simulator or your program keeps the loop.

    An agent made with it learns from `data`, or through `explore` and `observe`. To evaluate it,
    pass `env`.
    """

    observation_space: Space
    action_space: Space
    table: TableRecord | None = field(default=None, kw_only=True, repr=False, compare=False)
    """The names of the columns, which `Demonstrations.spaces` gives for a table."""
