"""Observations outside their spaces. Training takes them, as many environments emit them."""

import numpy as np

from tenon.errors import brief
from tenon.spaces import tree
from tenon.spaces.leaves import Leaf, Numbers
from tenon.spaces.varying import Varying

_MOST_UNPACKED = 200


def outside(leaf: Leaf, values: np.ndarray) -> str | None:
    """A complaint about a batch of the leaf's stored values, if there is one to make."""
    remedy = " Widen the space or limit the value, since scaling and other tools go by the space."
    if isinstance(leaf, Numbers):
        with np.errstate(over="ignore"):
            low, high = (bound.astype(leaf.dtype)[None] for bound in tree.bounds(leaf.space))
        excess = np.maximum(low.astype(float) - values, values - high.astype(float))
        if excess.max(initial=0) > 0:
            row, *element = map(int, np.unravel_index(excess.argmax(), excess.shape))
            came = f"{values[row, *element]:.7g}{f' at {element}' if element else ''}"
            return f"A value is outside its space: {leaf.complaint(came)}{remedy}"
    if isinstance(leaf, Varying):
        for member in map(leaf.member, values[:_MOST_UNPACKED]):
            if not leaf.space.contains(member):
                return f"A value is outside its space: {leaf.complaint(brief(member))}{remedy}"
    return None
