"""What is kept of the table that episodes were read from."""

from typing import Any, NamedTuple

from tenon.errors import TenonError


class TableRecord(NamedTuple):
    columns: dict[str, list[str]]
    """By leaf, the column of each element."""
    choices: dict[str, list[str]]
    """By column, the words that 0, 1 and so on stand for."""
    options: dict[str, Any]
    """How `tenon train` would read it again. It is empty if flags can't say that."""

    def require_same_meaning(self, earlier: "TableRecord") -> None:
        """Other names may be another site's. The same names in another order are a slip."""
        for leaf, columns in self.columns.items():
            before = earlier.columns.get(leaf, columns)
            if columns != before and sorted(columns) == sorted(before):
                raise TenonError(
                    f"The agent knows {leaf} as the columns {before}, and this table gives "
                    f"{columns}. Name them in the first order."
                )
        for name, words in self.choices.items():
            before = earlier.choices.get(name, words)
            if list(map(str.casefold, words)) != list(map(str.casefold, before[: len(words)])):
                raise TenonError(
                    f"The agent knows {name!r} as the choices {before}, and this table gives "
                    f"{words}. Read it with choices={{{name!r}: {before}}}."
                )

    def described(self, leaf: str) -> list[str]:
        """Each of the leaf's columns, with any choices."""
        return [
            f"{name} ({', '.join(f'{code}: {word}' for code, word in enumerate(words))})"
            if (words := self.choices.get(name))
            else name
            for name in self.columns.get(leaf, ())
        ]
