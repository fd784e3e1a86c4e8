"""The leaves of an observation whose size varies: text, sequences, graphs and alternatives.

Each is padded to one array of a fixed size. So buffers, workers and checkpoints treat it like any
other leaf, and nothing is recompiled when a size changes.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium.spaces import GraphInstance

from tenon.errors import TenonError, brief
from tenon.spaces import tree
from tenon.spaces.leaves import Choices, Leaf, MisfitError, Observation, each_row

if TYPE_CHECKING:
    from tenon.spaces.observations import ObservationSpace

_ABSENT = object()
_EXACT_IN_FLOAT32 = 2**24


class Limits(NamedTuple):
    elements: int
    edges: int
    text_bytes: int


class Padded(NamedTuple):
    """Members of a space, padded to a fixed number of rows."""

    values: Any
    """The values, nested like a member, with the rows as each array's first axis."""
    present: Any
    """For each row, whether it holds a member. Other rows are padding, with arbitrary values."""


class Layout(NamedTuple):
    """The layout of a table in a flat float array. A row is a presence flag, then leaf values."""

    rows: int
    forms: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]

    @property
    def width(self) -> int:
        return 1 + sum(math.prod(shape) for shape, _ in self.forms)

    def unpacked(self, stretch: Any) -> Padded:
        """Unpacks the table from a NumPy or JAX array with any leading axes."""
        table = stretch.reshape(*stretch.shape[:-1], self.rows, self.width)
        ends = itertools.accumulate((math.prod(shape) for shape, _ in self.forms), initial=1)
        values = tuple(
            table[..., start:end]
            .reshape(*table.shape[:-1], *shape)
            .astype(table.dtype if dtype.kind == "f" else dtype)
            for (start, end), (shape, dtype) in zip(
                itertools.pairwise(ends), self.forms, strict=True
            )
        )
        return Padded(values, table[..., 0] > 0)


def tables_in(array: Any, layouts: Sequence[Layout]) -> Iterator[Padded]:
    start = 0
    for layout in layouts:
        yield layout.unpacked(array[..., start : (start := start + layout.rows * layout.width)])


def loose(values: Sequence[Any]) -> np.ndarray:
    """Returns an object array with one entry for each value, whatever the values are."""
    return np.fromiter(values, object, len(values))


class Varying(Leaf):
    def __init__(self, name: str, space: tree.Space, size: int) -> None:
        super().__init__(name, space)
        self.shape, self.size = (size,), size
        tree.check_size(f"Padded to its limits, {name}", self.shape)

    def write(self, value: Any, into: np.ndarray) -> None:
        """Checks one value, and writes it into an array of zeros."""
        raise NotImplementedError

    def value(self, array: np.ndarray) -> Any:
        """Returns the value that `write` stored in the array."""
        raise NotImplementedError

    def copy(self, value: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        array = np.zeros(batch + self.shape, self.host_dtype)
        if not batch:
            if value is not _ABSENT:
                self.write(value, array)
        elif tree.length_of(value) == len(array):
            each_row(lambda pair: self.write(*pair), zip(value, array, strict=True))
        else:
            raise TenonError(self.complaint(f"{brief(value)}, not {len(array)} of them,"))
        return array

    def convert(self, batch: np.ndarray) -> np.ndarray:
        return batch

    def raw(self, batch: np.ndarray) -> np.ndarray:
        return loose([self.value(array) for array in batch])

    def blank(self) -> Any:
        return _ABSENT

    def batch_size(self, raw: Any) -> int | None:
        """Returns the length of `raw` if it reads as a batch but not as one value, or else None."""
        for size in (None, tree.length_of(raw)):
            try:
                self.copy(raw, (size,) if size else ())
            except TenonError:
                continue
            return size
        return None

    def _require_room(self, count: int, most: int, what: str, setting: str) -> None:
        if count > most:
            raise TenonError(
                f"{self.name} has {count:,} {what}, past the limit of {most:,}. Raise {setting}; "
                "with start_from, a new agent keeps what this one has learnt."
            )


class Unread(Varying):
    """A leaf whose values are ignored, for a player that has no network and so no size limits."""

    dtype = np.dtype(np.uint8)

    def __init__(self, name: str, space: tree.Space) -> None:
        super().__init__(name, space, 1)

    def write(self, value: Any, into: np.ndarray) -> None:
        pass

    def value(self, array: np.ndarray) -> str:
        return "(not read)"


class Text(Varying):
    """A leaf of text, stored as UTF-8 bytes plus 1, so that 0 is padding. UTF-8 has no byte 255."""

    dtype = np.dtype(np.uint8)

    def __init__(self, name: str, space: tree.Space, limits: Limits) -> None:
        super().__init__(name, space, limits.text_bytes)

    def write(self, value: Any, into: np.ndarray) -> None:
        if not isinstance(value, str):
            raise TenonError(self.complaint(brief(value)))
        data = value.encode(errors="surrogatepass")
        self._require_room(len(data), self.size, "bytes", "max_text_bytes")
        into[: len(data)] = np.frombuffer(data, np.uint8) + 1

    def value(self, array: np.ndarray) -> str:
        return (array[array > 0] - 1).tobytes().decode(errors="surrogatepass")

    def __str__(self) -> str:
        return f"text of up to {self.shape[-1]} bytes"


class Tables(Varying):
    """A leaf that holds members of other spaces, with one table of padded rows for each space."""

    dtype = np.dtype(np.float32)

    def __init__(
        self,
        name: str,
        space: tree.Space,
        tables: Sequence["ObservationSpace"],
        rows: Sequence[int],
    ) -> None:
        self.tables = tables
        self.layouts = tuple(
            Layout(count, tuple((leaf.shape, leaf.dtype) for leaf in table.leaves))
            for table, count in zip(tables, rows, strict=True)
        )
        sizes = [layout.rows * layout.width for layout in self.layouts]
        self._starts = [0, *itertools.accumulate(sizes)]
        super().__init__(name, space, sum(sizes))
        for leaf in (leaf for table in tables for leaf in table.leaves):
            if isinstance(leaf, Choices) and max(leaf.sizes) > _EXACT_IN_FLOAT32:
                raise TenonError(
                    f"{leaf.name} has more than {_EXACT_IN_FLOAT32:,} options. Split it into a "
                    "MultiDiscrete of smaller choices."
                )

    @cached_property
    def host_dtype(self) -> np.dtype[Any]:
        inner = (leaf.host_dtype for table in self.tables for leaf in table.leaves)
        return next((dtype for dtype in inner if dtype == np.float64), self.dtype)

    def _fill(self, index: int, into: np.ndarray, members: Any, count: int, stacked: bool) -> None:
        """Fills one table from `members`: a list or, if `stacked`, one array for each leaf."""
        table = self.tables[index]
        if not count:
            return
        try:
            if stacked:
                leaves = table.read_batch(members, count)
            else:
                leaves = table.stack(each_row(table.copy, members))
        except MisfitError as error:
            # The error's row is a row of this table, and callers would take it for an
            # environment's.
            where = f"At index {error.row}: " * (self.layouts[index].rows > 1)
            raise TenonError(f"{where}{error}") from None
        rows = into[self._starts[index] : self._starts[index + 1]]
        rows = rows.reshape(self.layouts[index].rows, -1)[:count]
        rows[:, 0] = 1
        np.concatenate([leaf.reshape(count, -1) for leaf in leaves], axis=1, out=rows[:, 1:])

    def _stacked_count(self, index: int, members: Any) -> int:
        table = self.tables[index]
        first = tree.split(table.declared, members, table.name)[0]
        if (count := tree.length_of(first)) is None:
            raise TenonError(self.complaint(brief(members)))
        return count

    def contents(self, array: np.ndarray) -> list[Observation]:
        """Returns each table's members without padding, for one value or for a whole batch."""
        tables = tables_in(array, self.layouts)
        return [tuple(leaf[present] for leaf in values) for values, present in tables]

    def _listed(self, index: int, leaves: Observation) -> list[Any]:
        table = self.tables[index]
        columns = [leaf.raw(each) for leaf, each in zip(table.leaves, leaves, strict=True)]
        return [tree.join(table.declared, iter(row)) for row in zip(*columns, strict=True)]

    def presented(self, values: Any) -> Any:
        pairs = zip(self.tables, values, strict=True)
        return tuple(Padded(table.presented(own.values), own.present) for table, own in pairs)


class Elements(Tables):
    def __init__(self, name: str, space: Any, element: "ObservationSpace", limits: Limits) -> None:
        super().__init__(name, space, [element], [limits.elements])
        self._is_stacked: bool = space.stack

    def write(self, value: Any, into: np.ndarray) -> None:
        # A list of arrays can be read as one stacked array, which is quicker.
        stacked = self._is_stacked or tree.children(self.tables[0].declared) is None
        count = self._stacked_count(0, value) if stacked else tree.length_of(value)
        if count is None:
            raise TenonError(self.complaint(brief(value)))
        self._require_room(count, self.layouts[0].rows, "elements", "max_elements")
        self._fill(0, into, value, count, stacked)

    def value(self, array: np.ndarray) -> Any:
        (leaves,) = self.contents(array)
        return self.tables[0].raw(leaves) if self._is_stacked else tuple(self._listed(0, leaves))

    def presented(self, values: Any) -> Any:
        return super().presented(values)[0]

    def __str__(self) -> str:
        return f"up to {self.layouts[0].rows} elements"


class Graph(Tables):
    """A Graph leaf. Its tables hold the nodes, the two ends of each edge, and any edge values."""

    def __init__(
        self, name: str, space: tree.Space, tables: Sequence["ObservationSpace"], limits: Limits
    ) -> None:
        rows = [limits.elements, limits.edges, limits.edges]
        super().__init__(name, space, tables, rows[: len(tables)])

    def write(self, value: Any, into: np.ndarray) -> None:
        if not all(hasattr(value, part) for part in GraphInstance._fields):
            raise TenonError(self.complaint(brief(value)) + " Return a GraphInstance.")
        nodes = self._stacked_count(0, value.nodes)
        links = 0 if value.edge_links is None else self._stacked_count(1, value.edge_links)
        self._require_room(nodes, self.layouts[0].rows, "nodes", "max_elements")
        self._require_room(links, self.layouts[1].rows, "edges", "max_edges")
        self._fill(0, into, value.nodes, nodes, stacked=True)
        if links and (last := self.tables[1].copy(value.edge_links, (links,))[0].max()) >= nodes:
            raise TenonError(
                f"{self.name} has {nodes} nodes, and an edge at node {last}. Count nodes from 0."
            )
        self._fill(1, into, value.edge_links, links, stacked=True)
        has_values = len(self.tables) > 2
        edges = value.edges is not None and (
            self._stacked_count(2, value.edges) if has_values else 1
        )
        if edges != links * has_values and (has_values or links):
            raise TenonError(
                self.complaint(f"{links} edge_links with the edges {brief(value.edges)}")
                + (" Give each link a value." if has_values else " Declare an edge_space.")
            )
        if has_values:
            self._fill(2, into, value.edges, links, stacked=True)

    def value(self, array: np.ndarray) -> GraphInstance:
        pairs = zip(self.tables, self.contents(array), strict=True)
        nodes, links, *edges = (table.raw(leaves) for table, leaves in pairs)
        if not len(links):
            return GraphInstance(nodes, None, None)
        return GraphInstance(nodes, edges[0] if edges else None, links.astype(np.int32))

    def presented(self, values: Any) -> Any:
        return dict(zip(("nodes", "edge_links", "edges"), super().presented(values), strict=False))

    def __str__(self) -> str:
        return f"graph of up to {self.layouts[0].rows} nodes and {self.layouts[1].rows} edges"


class Alternatives(Tables):
    """A OneOf leaf. Each alternative has a table of one row, and only the chosen one is filled."""

    def __init__(self, name: str, space: tree.Space, tables: Sequence["ObservationSpace"]) -> None:
        super().__init__(name, space, tables, [1] * len(tables))

    def write(self, value: Any, into: np.ndarray) -> None:
        index, member = tree.alternative(self.space, value, self.name)
        self._fill(index, into, [member], 1, stacked=False)

    def value(self, array: np.ndarray) -> Any:
        for index, leaves in enumerate(self.contents(array)):
            for member in self._listed(index, leaves):
                return np.int64(index), member
        raise AssertionError("one alternative is always present")

    def __str__(self) -> str:
        return f"one of {len(self.tables)} alternatives"
