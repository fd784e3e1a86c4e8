"""The style of every figure that Tenon draws, and the writing of one."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tenon.storage.files import replacing

IMAGES = (".png", ".svg", ".pdf")
DASHES = ("-", "--", "-.", ":")
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's, which readers who are colour-blind can tell apart."""

STYLE: Any = {
    # A dollar sign in a user's label must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    # Publishers refuse the Type 3 fonts that Matplotlib would embed.
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.25,
}


def looks_for(methods: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Returns a colour and a line style for each method, in the order in which they first occur."""
    places = ((x, *divmod(n, len(_COLOURS))) for n, x in enumerate(dict.fromkeys(methods)))
    return {x: {"color": _COLOURS[own], "linestyle": DASHES[turn % 4]} for x, turn, own in places}


def save(figure: Any, out: Path) -> None:
    with replacing(out) as partial:
        figure.savefig(partial, format=out.suffix[1:].lower())
