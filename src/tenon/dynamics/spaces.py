"""Finds the spaces of a log that is to be modelled."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.datasets.demonstrations import columns as nested
from tenon.datasets.demonstrations.demonstrations import Demonstrations, contents, table_of
from tenon.dynamics.columns import Columns
from tenon.errors import TenonError, brief
from tenon.spaces import tree
from tenon.spaces.interface import SpacePair
from tenon.spaces.masks import MASK_KEY


def columns_of(log: Any) -> Columns:
    """Returns the log's columns. Spaces that it doesn't declare are taken from its values."""
    if not isinstance(log, Demonstrations):
        raise TenonError(
            f"A log must be tenon.Demonstrations, not {brief(log)}. Read a table with "
            "Demonstrations.from_table, or another file with Demonstrations.load."
        )
    episodes, declared = contents(log)
    if declared is None:
        seen, done = (
            nested.joined([getattr(x, y) for x in episodes]) for y in ("observations", "actions")
        )
        declared = SpacePair(_space_of(seen, is_bounded=False), _space_of(done, is_bounded=True))
    if episodes[0].masks is not None or MASK_KEY in (tree.children(declared.observation) or ()):
        raise TenonError(
            "The log has action masks, and a model can't tell what a simulated state would allow. "
            "Leave them out, or learn from the log with IQL."
        )
    return Columns(declared, table_of(log))


def _space_of(values: Any, is_bounded: bool) -> tree.Space:
    if (inner := nested.children(values)) is not None:
        own = {key: _space_of(x, is_bounded) for key, x in inner.items()}
        return spaces.Dict(own) if isinstance(values, dict) else spaces.Tuple(own.values())
    if values.dtype == object:
        raise TenonError(
            "A model takes numbers and choices, and the log has values of varying size."
        )
    if values.dtype.kind != "f" and values.ndim == 1:
        low, high = int(values.min()), int(values.max())
        return spaces.Discrete(high - low + 1, start=low)
    ends = (np.nanmin(values, 0), np.nanmax(values, 0)) if is_bounded else (-np.inf, np.inf)
    least, most = (np.full(values.shape[1:], end, np.float32) for end in ends)
    return spaces.Box(least, most)
