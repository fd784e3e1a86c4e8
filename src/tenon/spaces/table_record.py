"""The record of the table that episodes were read from, or of the FMU that simulates them."""

import math
from typing import Any, NamedTuple

from tenon.errors import TenonError, warn


class TableRecord(NamedTuple):
    """The names that a table gives to the elements of observations and actions."""

    columns: dict[str, list[str]]
    """By leaf name, the column name of each element."""
    choices: dict[str, list[str]]
    """By column name, the words that 0, 1 and so on stand for."""
    options: dict[str, Any]
    """The options with which `tenon train` would read the table again. Empty if flags can't."""
    period: float | None = None
    """The seconds from one step to the next, if they are known."""
    units: dict[str, str] | None = None
    """By column name, its unit, where an FMU declares one."""
    types: dict[str, str] | None = None
    """By column name, "Integer" or "Boolean", where an FMU's variable is one."""

    def require_same_meaning(self, earlier: "TableRecord") -> None:
        """Raises if a column has moved, or if a word now stands for another number.

        New names in the same positions are accepted, since another data source may use other names.
        """
        for leaf, columns in self.columns.items():
            before = earlier.columns.get(leaf, columns)
            if any(
                x != was and earlier.has(x, leaf) for x, was in zip(columns, before, strict=False)
            ):
                raise TenonError(
                    f"The agent knows {leaf} as the columns {before}, and this table gives "
                    f"{columns}. Name them in the first order, or pass the agent as start_from to "
                    "a new one, which matches columns by name."
                )
        self.require_same_choices(earlier)
        if (
            self.period
            and earlier.period
            and not math.isclose(self.period, earlier.period, rel_tol=0.1)
        ):
            warn(
                f"The agent learnt with steps of {earlier.period:g} s, and these last "
                f"{self.period:g} s. Use the same period, or train a new agent for this one."
            )

    def has(self, column: str, beside: str) -> bool:
        """Returns whether `column` is on the same side (observation or action) as leaf `beside`."""
        side = beside.partition("[")[0]
        return any(column in own for leaf, own in self.columns.items() if leaf.startswith(side))

    def require_same_choices(self, earlier: "TableRecord") -> None:
        """Raises if a column's words stand for other numbers than they did in `earlier`."""
        for name, words in self.choices.items():
            before = earlier.choices.get(name, words)
            if list(map(str.casefold, words)) != list(map(str.casefold, before[: len(words)])):
                raise TenonError(
                    f"The agent knows {name!r} as the choices {before}, and this table gives "
                    f"{words}. Read it with choices={{{name!r}: {before}}}."
                )

    def described(self, leaf: str) -> list[str]:
        """Returns the name of each of the leaf's columns, followed by any words and their codes."""
        return [
            f"{name} ({', '.join(f'{code}: {word}' for code, word in enumerate(words))})"
            if (words := self.choices.get(name))
            else name
            for name in self.columns.get(leaf, ())
        ]
