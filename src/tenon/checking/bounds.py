"""Observations outside their spaces. Training takes them, as many environments emit them."""

import numpy as np

from tenon.errors import brief
from tenon.spaces import tree
from tenon.spaces.leaves import Leaf, Numbers
from tenon.spaces.varying import Tables, Text

_MOST_UNPACKED = 200


def complaints(leaf: Leaf, values: np.ndarray) -> dict[str, str]:
    """About a batch of the leaf's stored values, by the name of the leaf or of one inside it."""
    found: dict[str, str] = {}
    if isinstance(leaf, Tables):
        for array in values[:_MOST_UNPACKED]:
            for table, rows in zip(leaf.tables, leaf.contents(array), strict=True):
                for inner, batch in zip(table.leaves, rows, strict=True):
                    found |= complaints(inner, batch)
    elif (came := _worst(leaf, values)) is not None:
        found[leaf.name] = (
            f"A value is outside its space: {leaf.complaint(came)} Widen the space or limit the "
            "value, since scaling and other tools go by the space."
        )
    return found


def _worst(leaf: Leaf, values: np.ndarray) -> str | None:
    if isinstance(leaf, Text):
        texts = map(leaf.value, values[:_MOST_UNPACKED])
        return next((brief(text) for text in texts if not leaf.space.contains(text)), None)
    if not isinstance(leaf, Numbers):
        return None
    with np.errstate(over="ignore"):
        low, high = (bound.astype(leaf.dtype)[None] for bound in tree.bounds(leaf.space))
    excess = np.maximum(low.astype(float) - values, values - high.astype(float))
    if excess.max(initial=0) <= 0:
        return None
    row, *element = map(int, np.unravel_index(excess.argmax(), excess.shape))
    return f"{values[row, *element]:.7g}{f' at {element}' if element else ''}"
