"""Chooses the settings that only observation leaves of varying size need."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from gymnasium import spaces

from tenon.errors import TenonError
from tenon.settings.algorithm import PolicySettings
from tenon.settings.declaring import assuming, where_it_applies
from tenon.spaces import tree

_ELEMENTS = 32
EDGES_FOR_A_NODE = 4
_UNDECLARED_TEXT = 256
_LONGEST_TEXT = 4096


def decisions_for(
    seen: Iterable[tree.Space], settings: PolicySettings, items: int = 0
) -> dict[str, Any]:
    """`items` is the number of items that the action can refer to, if it does."""
    leaves = [leaf for space in seen for _, leaf in tree.all_leaves(space, "observation")]
    has_sequence, has_graph = (
        any(isinstance(leaf, kind) for leaf in leaves) for kind in (spaces.Sequence, spaces.Graph)
    )
    if settings.ordered and not has_sequence:
        raise TenonError("ordered can't apply without a Sequence. Leave it out.")
    text = max((_bytes_for(leaf) for leaf in leaves if tree.is_text(leaf)), default=0)
    elements = where_it_applies(
        settings,
        "max_elements",
        items or _ELEMENTS,
        has_sequence or has_graph,
        "a Sequence or a Graph",
    )
    others: dict[str, tuple[Any, bool, str]] = {
        "max_edges": (EDGES_FOR_A_NODE * (elements or 0), has_graph, "a Graph"),
        "max_text_bytes": (text, text > 0, "text"),
        "pooling": ("plain", has_sequence, "a Sequence"),
        "message_rounds": (3, has_graph, "a Graph"),
    }
    decided = {name: where_it_applies(settings, name, *rule) for name, rule in others.items()}
    return {"max_elements": elements} | decided


def roomy(space: tree.Space, settings: PolicySettings) -> PolicySettings:
    """Returns `settings` with 32 times the size limits, for where the user can't raise them."""
    usual = decisions_for([space], assuming(settings)).items()
    return replace(settings, **{name: 32 * x for name, x in usual if x and name.startswith("max")})


def _bytes_for(text: tree.Space) -> int:
    if not isinstance(text, spaces.Text):
        return _UNDECLARED_TEXT
    widest = len(max(text.character_set, default="a").encode(errors="surrogatepass"))
    return min(max(widest * text.max_length, 1), _LONGEST_TEXT)
