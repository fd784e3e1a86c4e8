"""Reports observations outside their spaces. Training accepts them, since they are common."""

import numpy as np

from tenon.errors import brief
from tenon.spaces import tree
from tenon.spaces.leaves import Leaf, Numbers
from tenon.spaces.varying import Tables, Text

_MOST_TEXTS = 200
_REMEDY = "It is used as it is, but other tools go by the space. Widen that, or limit the value."


def complaints(leaf: Leaf, values: np.ndarray) -> dict[str, str]:
    """Returns messages, by leaf name, about a converted batch's values outside their space.

    The leaves nested inside `leaf` are checked too.
    """
    found: dict[str, str] = {}
    if isinstance(leaf, Tables):
        for table, rows in zip(leaf.tables, leaf.contents(values), strict=True):
            for inner, batch in zip(table.leaves, rows, strict=True):
                found |= complaints(inner, batch)
    elif isinstance(leaf, Numbers) and (complaint := outside(leaf, values)):
        found[leaf.name] = complaint
    elif isinstance(leaf, Text):
        for text in map(leaf.value, values[:_MOST_TEXTS]):
            if not leaf.space.contains(text):
                return {leaf.name: f"{leaf.name} is outside its space: {brief(text)}. {_REMEDY}"}
    return found


def outside(leaf: Numbers, values: np.ndarray) -> str | None:
    """Describes the value furthest out of bounds, if any is out by more than float32 rounding."""
    bounds = tree.bounds(leaf.space)
    if leaf.dtype == np.uint8 and bounds[0].max() == 0 and bounds[1].min() == 255:
        # Every byte is in bounds, so this saves a pass over large images.
        return None
    with np.errstate(over="ignore"):
        low, high, rounded = (x.astype(leaf.dtype, copy=False) for x in (*bounds, values))
    if not ((rounded < low).any() or (rounded > high).any()):
        return None
    excess = np.stack([bounds[0].astype(float) - values, values - bounds[1].astype(float)])
    side, row, *element = map(int, np.unravel_index(excess.argmax(), excess.shape))
    # NumPy prints the fewest digits that tell a number from every other of its dtype.
    value, bound = str(values[row, *element]), str(bounds[side][*element])
    place, where = element or "", ("below", "above")[side]
    return f"{leaf.name}{place} is outside its space: {value} is {where} {bound}. {_REMEDY}"
