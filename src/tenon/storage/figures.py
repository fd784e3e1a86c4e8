"""The style of every figure that Tenon draws."""

from typing import Any

STYLE: Any = {
    # A dollar sign in a user's label must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.25,
}
