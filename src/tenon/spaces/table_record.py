"""What is kept of the table that episodes were read from."""

from typing import Any, NamedTuple


class TableRecord(NamedTuple):
    columns: dict[str, list[str]]
    """By leaf, the column of each element."""
    choices: dict[str, list[str]]
    """By column, the words that 0, 1 and so on stand for."""
    options: dict[str, Any]
    """How `tenon train` would read it again. It is empty if flags can't say that."""

    def described(self, leaf: str) -> list[str]:
        """Each of the leaf's columns, with any choices."""
        return [
            f"{name} ({', '.join(f'{code}: {word}' for code, word in enumerate(words))})"
            if (words := self.choices.get(name))
            else name
            for name in self.columns.get(leaf, ())
        ]
