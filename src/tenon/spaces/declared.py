"""`Spaces`, the public stand-in for an environment."""

from dataclasses import dataclass, field

from tenon.spaces.table_record import TableRecord
from tenon.spaces.tree import Space


@dataclass(frozen=True)
class Spaces:
    """A stand-in for an environment, for when there is no simulator or your program runs the loop.

    An agent made with it learns from `data`, or through `explore` and `observe`. To evaluate the
    agent, pass `env`.
    """

    observation_space: Space
    action_space: Space
    table: TableRecord | None = field(default=None, kw_only=True, repr=False, compare=False)
    """The column names, which `Demonstrations.spaces` fills in for data read from a table."""
