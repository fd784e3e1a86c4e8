"""Lays observations and actions out as named columns, and encodes those for a network."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.errors import TenonError, brief, nearest
from tenon.spaces import tree
from tenon.spaces.interface import SpacePair
from tenon.spaces.table_record import TableRecord

MOST_COLUMNS = 256
_MOST_OPTIONS = 256


class Columns:
    """A column for each element of the observation, followed by one for each of the action."""

    def __init__(self, spaces: SpacePair, table: TableRecord | None) -> None:
        self.spaces, self.table = spaces, table
        self.names: list[str] = []
        self.places: dict[str, Any] = {}
        """The columns that each name stands for. A key's have the shape of its leaf."""
        self.options: list[np.ndarray | None] = []
        """The values that each column chooses from, or None if it holds a number."""
        self._leaves: dict[str, list[tuple[tree.Space, np.ndarray]]] = {}
        for side, space in spaces._asdict().items():
            self._leaves[side] = [self._add(side, *x) for x in tree.leaves(space, side)]
        self.observed = sum(x.size for _, x in self._leaves["observation"])
        """The number of the observation's columns."""
        leaves = [leaf for side in self._leaves.values() for leaf, _ in side]
        self.low, self.high = np.hstack([np.reshape(tree.bounds(x), (2, -1)) for x in leaves]) * 1.0
        self.is_whole = np.repeat(
            [np.dtype(x.dtype).kind != "f" for x in leaves], [_size(x) for x in leaves]
        )
        self.dtype = np.result_type(np.float32, *(x.dtype for x in leaves if x.dtype == float))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def actions(self) -> np.ndarray:
        return np.arange(self.observed, len(self))

    def find(self, name: Any, what: str) -> np.ndarray:
        """Returns the columns of a name. As in a table, letter case and spacing don't matter."""
        alike = [x for x in self.places if _spelling(x) == _spelling(str(name))]
        if str(name) not in self.places and len(alike) != 1:
            raise UnknownColumnError(
                f"{what} {brief(name)}, which is no observation or action of the log."
                f"{nearest(name, self.places)} Those are: {self.listed(range(len(self)))}."
            )
        return self.places[str(name) if str(name) in self.places else alike[0]]

    def continued_by(self, other: "Columns") -> "Columns":
        """Returns these columns, after checking that another log has them too."""
        if self.table and other.table:
            other.table.require_same_choices(self.table)
        have_names = bool(self.table and other.table)
        ours, theirs = ([_spelling(name) * have_names for name in x.names] for x in (self, other))
        if ours != theirs or self.observed != other.observed:
            raise TenonError(
                f"The model has the columns {self.listed(range(len(self)))}, and this log has "
                f"{other.listed(range(len(other)))}. Read it with the same ones, in the same order."
            )
        return self

    def element(self, column: int) -> str:
        """Returns a column's name as `setpoints` and `max_change` take it."""
        name = self.names[column].removeprefix("action.")
        return re.sub(r"^(?:observation|action)\[(\d+)]$", r"\1", name)

    def listed(self, columns: Iterable[int]) -> str:
        return ", ".join(self.names[x] for x in columns)

    def flat(self, side: str, value: Any, xp: Any = np) -> Any:
        """Joins the leaves of an observation or action, which may have leading axes, into rows."""
        parts = tree.split(getattr(self.spaces, side), value, side)
        shapes = (leaf.shape or () for leaf, _ in self._leaves[side])
        rows = [
            xp.reshape(x, (*np.shape(x)[: np.ndim(x) - len(shape)], math.prod(shape)))
            for x, shape in zip(parts, shapes, strict=True)
        ]
        return xp.concatenate(rows, axis=-1)

    def observation(self, rows: Any) -> Any:
        """Returns the observation in rows, nested like its space."""
        leaves = (rows[..., places] for _, places in self._leaves["observation"])
        return tree.join(self.spaces.observation, leaves)

    def _add(self, side: str, name: str, leaf: tree.Space) -> tuple[tree.Space, np.ndarray]:
        if tree.varies(leaf) or len(self) + _size(leaf) > MOST_COLUMNS:
            raise TenonError(
                f"A model takes up to {MOST_COLUMNS} numbers and choices, and {name} is "
                f"{brief(leaf)}. Leave it out of the log, or learn from the log with IQL or TD3."
            )
        places = len(self) + np.arange(_size(leaf)).reshape(leaf.shape or ())
        key = ".".join(x.strip("'\"") for x in name[len(side) + 1 : -1].split("][")) or side
        # An actuator's key may be in the observation too, where it holds the position before.
        key = f"{side}.{key}" if key in self.places else key
        names = [f"{key}[{n}]" for n in range(places.size)] if places.size > 1 else [key]
        self.places |= dict(zip(names, places.ravel(), strict=True)) | {key: places}
        if self.table and len(own := self.table.columns.get(name, [])) == places.size:
            names = [f"{side}.{x}" if x in self.names else x for x in own]
            self.places |= dict(zip(names, places.ravel(), strict=True))
        self.names += names
        is_a_choice = tree.is_discrete(leaf) or tree.is_binary(leaf)
        for low, high in np.reshape(tree.bounds(leaf), (2, -1)).T.tolist():
            if is_a_choice and high - low >= _MOST_OPTIONS:
                raise TenonError(
                    f"{name} has over {_MOST_OPTIONS} options, too many for a model. If it is a "
                    "quantity, declare it as a Box."
                )
            self.options.append(np.arange(low, high + 1.0) if is_a_choice else None)
        return leaf, places


class UnknownColumnError(TenonError):
    pass


class Coding(NamedTuple):
    """Encodes some columns as inputs: numbers are standardized, and choices are one-hot."""

    column: np.ndarray
    """The column that each input comes from."""
    centre: np.ndarray
    """A number's mean, or the option that the input stands for."""
    spread: np.ndarray
    is_option: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, chosen: Iterable[int], options: Sequence[Any]) -> Self:
        inputs: list[tuple[int, float, float, bool]] = []
        for column in chosen:
            own = values[:, column].astype(float)
            if options[column] is None:
                inputs.append((column, own.mean(), own.std() if np.ptp(own) else 1.0, False))
            else:
                inputs += [(column, option, 1.0, True) for option in options[column]]
        places, *scales, is_option = np.reshape(inputs, (-1, 4)).T
        centre, spread = np.array(scales, values.dtype)
        return cls(places.astype(np.int32), centre, spread, is_option.astype(bool))

    @property
    def size(self) -> int:
        return len(self.column)

    def __call__(self, rows: Any) -> Any:
        xp, front = rows.__array_namespace__(), (None,) * (rows.ndim - 1)
        distance = rows[..., self.column] - self.centre[front]
        inputs = xp.where(
            self.is_option[front], abs(distance) < 1e-3, distance / self.spread[front]
        )
        return inputs.astype(np.float32)

    def of_columns(self, columns: Any) -> np.ndarray:
        """Returns which inputs come from these columns."""
        return np.isin(self.column, columns)

    def first(self, count: int) -> Self:
        return type(self)(*(x[:count] for x in self))

    def decoded(self, inputs: Any, draws: Any = None) -> Any:
        """Returns each column's value. A choice is the likeliest, or follows a uniform draw."""
        xp, front = inputs.__array_namespace__(), (None,) * (inputs.ndim - 1)
        firsts = np.flatnonzero(np.diff(self.column, prepend=-1))
        values = (self.centre[front] + self.spread[front] * inputs)[..., firsts]
        for place in np.flatnonzero(self.is_option[firsts]).tolist():
            own = np.flatnonzero(self.column == self.column[firsts[place]])
            chances = inputs[..., own].clip(1e-6).cumsum(-1)
            index = (
                inputs[..., own].argmax(-1)
                if draws is None
                else (chances[..., :-1] < draws[..., place, None] * chances[..., -1:]).sum(-1)
            )
            is_it = (np.arange(len(firsts)) == place)[front]
            values = xp.where(is_it, xp.asarray(self.centre[own])[index][..., None], values)
        return values


def _size(leaf: tree.Space) -> int:
    return math.prod(leaf.shape or ())


def _spelling(name: str) -> str:
    return " ".join(name.split()).casefold()
