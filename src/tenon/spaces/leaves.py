"""The leaves of an observation whose size is fixed, and how their values are checked."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from tenon.errors import TenonError, brief
from tenon.settings.algorithm import ImageLayout
from tenon.spaces import tree

T = TypeVar("T")

Observation = tuple[Any, ...]
"""One array for each leaf, with any leading axes."""

# Beyond this, a sum of squares could overflow float32.
_LARGEST = np.float32(1e15)

MASK_LEAF = "observation['action_mask']"


class MisfitError(TenonError):
    """An error for a bad value in one row of a batch. The caller can trace `row` to its source."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


class NotFiniteError(MisfitError):
    """An error for a value that is NaN, infinite or huge, as when a simulator diverges."""


def as_numbers(value: Any) -> np.ndarray | None:
    """Returns a copy of the value as an array, or None if the value isn't numeric."""
    try:
        array = np.array(value.detach() if getattr(value, "requires_grad", False) else value)
        if array.dtype.kind == "O":
            # A row of a table has dtype object if its columns differ in type.
            array = np.array(array.tolist())
    except (ValueError, TypeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def each_row(read: Callable[[Any], T], rows: Iterable[Any]) -> list[T]:
    """Applies `read` to each row. A TenonError becomes a MisfitError with the row's index."""
    results: list[T] = []
    try:
        for row in rows:
            results.append(read(row))
    except TenonError as error:
        raise MisfitError(len(results), str(error)) from None
    return results


def are_whole(values: Any, low: Any, high: Any) -> Any:
    """Returns whether each element is an integer from `low` to `high`."""
    within = (values >= low) & (values <= high)
    return within & (values == values.round()) if values.dtype.kind == "f" else within


class Leaf:
    """One array of an observation."""

    dtype: np.dtype[Any]
    """The dtype in which values are stored."""
    frames = 1
    has_items = False
    """Whether each row along its first axis, after any frames, is an item."""
    columns: Sequence[str] = ()
    """The column name of each element, if the data came from a table."""

    def __init__(self, name: str, space: tree.Space) -> None:
        self.name = name
        self.space = space
        self.shape: tuple[int, ...] = space.shape or ()
        self.size = math.prod(self.shape)

    @property
    def host_dtype(self) -> np.dtype[Any]:
        """The dtype that `convert` returns, wider than `dtype` if an offset may be subtracted."""
        return self.dtype

    def as_array(self, value: Any) -> np.ndarray:
        if (array := as_numbers(value)) is None:
            raise TenonError(self.complaint(brief(value)))
        return array

    def copy(self, value: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Checks the value's shape, and returns a copy that the environment can't change later."""
        array, shape = self.as_array(value), batch + self.shape
        if array.shape == shape:
            return array
        if self.size == 1 and array.size == math.prod(batch):
            return array.reshape(shape)
        raise TenonError(self.complaint(f"an array of shape {array.shape}"))

    def fits(self, values: Any) -> Any:
        """Returns whether `convert` accepts each element. It takes NumPy or JAX arrays."""
        raise NotImplementedError

    def convert(self, batch: np.ndarray) -> np.ndarray:
        """Checks a batch's values, and converts them to their stored form."""
        raise NotImplementedError

    def raw(self, batch: np.ndarray) -> np.ndarray:
        """Converts a stored batch back to the environment's values. It inverts `convert`."""
        return batch.astype(self.space.dtype)

    def member(self, stored: np.ndarray) -> Any:
        """Converts one stored value back to the environment's value."""
        return self.raw(stored[None])[0]

    def blank(self) -> Any:
        """Returns a placeholder value, for when the environment has none."""
        return tree.blank(self.space)

    def presented(self, values: Any) -> Any:
        """Returns normalized values in the form that a user's own network receives."""
        return values

    def stacked(self, frames: int) -> Self:
        """Returns the leaf for a stack of the last `frames` values, along a new first axis."""
        leaf = copy.copy(self)
        leaf.frames, leaf.shape, leaf.size = frames, (frames, *self.shape), frames * self.size
        tree.check_size(f"A stack of {self.name}", leaf.shape)
        return leaf

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()} of shape {self.shape}"

    def column_at(self, element: Sequence[int]) -> str:
        """Returns the text that names an element's column in a message, or "" if it has none."""
        return f" (the column {self.columns[sum(element)]!r})" if self.columns else ""

    def _require_fit(self, batch: np.ndarray, remedy: str = "", fault: Any = MisfitError) -> None:
        fits = self.fits(batch)
        if np.count_nonzero(fits) < fits.size:
            row, *element = (int(index) for index in np.argwhere(~fits)[0])
            place = (f" at {element}" if element else "") + self.column_at(element)
            value = batch[row, *element]
            fault = fault if np.isfinite(value) else NotFiniteError
            raise fault(row, self.complaint(f"{value}{place}") + remedy)

    def complaint(self, came: str) -> str:
        return f"{self.name} is declared as {brief(self.space)}, but {came} came."


class Numbers(Leaf):
    """A leaf of numbers. It accepts finite values out of bounds, as many environments emit them."""

    def __init__(self, name: str, space: tree.Space) -> None:
        super().__init__(name, space)
        declared = np.dtype(space.dtype)
        compact = declared.kind in "iub" and declared.itemsize <= 2
        self.dtype = np.dtype(np.uint8 if declared.kind == "b" else declared if compact else "f4")
        self.is_wide: bool = not np.can_cast(declared, self.dtype)
        """Whether the declared dtype could lose precision in float32."""

    @property
    def host_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64) if self.is_wide else self.dtype

    def fits(self, values: Any) -> Any:
        if self.dtype.kind == "f":
            return abs(values) < _LARGEST
        limits = np.iinfo(self.dtype)
        return are_whole(values, limits.min, limits.max)

    def convert(self, batch: np.ndarray) -> np.ndarray:
        if self.dtype.kind == "f":
            remedy = " Values must be finite and below 1e15."
            self._require_fit(batch, remedy, NotFiniteError)
            return batch.astype(np.float64 if self.is_wide else self.dtype, copy=False)
        if batch.dtype != self.dtype:
            self._require_fit(batch)
        return batch.astype(self.dtype, copy=False)

    def raw(self, batch: np.ndarray) -> np.ndarray:
        declared: np.dtype[Any] = np.dtype(self.space.dtype)
        if declared.kind in "iu":
            # In float32, the largest integer rounds up to a value that its own dtype can't hold.
            limits = np.iinfo(declared)
            batch = np.clip(batch.astype(float), limits.min, limits.max)
        return super().raw(batch)

    def declared_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the centre and half-width that map bounded elements to [-1, 1].

        Other elements get 0 and 1, which leave them unchanged.
        """
        low, high = (np.broadcast_to(bound, self.shape) for bound in tree.bounds(self.space))
        bounded = tree.is_limit(low) & tree.is_limit(high)
        low, high = (
            np.where(bounded, low.astype(float), -1),
            np.where(bounded, high.astype(float), 1),
        )
        return (low + high) / 2, np.where(high > low, (high - low) / 2, 1)


class Image(Numbers):
    """A leaf of numbers on a 2-D grid. All axes but the grid's two count as channels."""

    def __init__(self, name: str, space: tree.Space, layout: ImageLayout) -> None:
        super().__init__(name, space)
        self.layout = layout
        rank = len(self.shape)
        first = rank - 3 if layout == "channels_last" and rank > 2 else rank - 2
        self.grid_axes = (first, first + 1)
        self.height, self.width = self.shape[first : first + 2]
        self.channels = self.size // (self.height * self.width)
        self.is_screen = min(self.height, self.width) >= 64
        """Whether this is a large image, as from a video game or camera, and not a board or map."""
        self.is_wide &= not self.is_screen

    def stacked(self, frames: int) -> Self:
        leaf = super().stacked(frames)
        leaf.grid_axes = (self.grid_axes[0] + 1, self.grid_axes[1] + 1)
        leaf.channels = frames * self.channels
        return leaf

    def __str__(self) -> str:
        return f"image of {self.height} x {self.width} in {self.channels} channels, {self.layout}"


class Choices(Leaf):
    """A leaf of categories, which are stored as indices from 0."""

    dtype = np.dtype(np.int32)

    def __init__(self, name: str, space: tree.Space) -> None:
        super().__init__(name, space)
        self._low, self._high = (bound.astype(np.int64) for bound in tree.bounds(space))
        self.sizes = tuple(int(size) for size in np.ravel(self._high - self._low + 1))
        tree.check_size(f"The table of {name}'s choices", (sum(self.sizes),))

    def fits(self, values: Any) -> Any:
        return are_whole(values, self._low, self._high)

    def convert(self, batch: np.ndarray) -> np.ndarray:
        self._require_fit(batch)
        return (batch - self._low).astype(self.dtype)

    def raw(self, batch: np.ndarray) -> np.ndarray:
        return super().raw(batch + self._low)

    def stacked(self, frames: int) -> Self:
        leaf = super().stacked(frames)
        leaf.sizes = frames * self.sizes
        return leaf


class Flags(Leaf):
    """A leaf of values that are 0 or 1. They are never standardized."""

    dtype = np.dtype(np.uint8)

    def fits(self, values: Any) -> Any:
        return are_whole(values, 0, 1)

    def convert(self, batch: np.ndarray) -> np.ndarray:
        if batch.dtype.kind != "b":
            self._require_fit(batch)
        return batch.astype(self.dtype)

    def presented(self, values: Any) -> Any:
        return values.astype(np.float32)


class MaskEntries(Flags):
    """An action mask inside the observation. It allows 2, as Gymnasium's MultiBinary masks do."""

    def fits(self, values: Any) -> Any:
        return are_whole(values, 0, 2)

    def __str__(self) -> str:
        return f"mask of shape {self.shape}"
