"""The mapping from keys to actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.cli.parser import UsageError
from tenon.errors import TenonError, brief
from tenon.settings.config import literal
from tenon.spaces.actions import Bounded, Choice
from tenon.spaces.interface import Interface

Chord = frozenset[str]
"""The names of keys that are held together. The empty chord is written `none`."""

KeyMap = dict[Chord, np.ndarray]
"""For each chord, a batch of one action row."""

_ARROWS_BY_OPTIONS = {2: ("left", "right"), 3: ("left", "", "right")}
_ARROWS = ("left", "right", "up", "down")
_AXES = (("left", "", "right"), ("down", "", "up"))


def chord_of(*names: str) -> Chord:
    return frozenset(name.strip().lower() for name in names) - {"", "none"}


def key_map(assignments: Sequence[str], interface: Interface) -> KeyMap:
    if not assignments:
        return _arrows(interface)
    keys = {}
    for assignment in assignments:
        chord, equals, action = assignment.partition("=")
        if not (chord and equals):
            raise UsageError(f"--keys takes KEY=ACTION, such as left=0, not {brief(assignment)}.")
        try:
            flat = interface.given_actions.read(literal(action.strip()))
        except TenonError as error:
            raise TenonError(f"--keys {assignment}: {error}") from None
        keys[chord_of(*chord.split("+"))] = interface.given_actions.rows(flat)
    return keys


def _arrows(interface: Interface) -> KeyMap:
    part, *others = interface.actions.parts
    rows: dict[Chord, Any] = {}
    if not others and isinstance(part, Choice) and part.count == 1 and part.options <= 10:
        names = _ARROWS_BY_OPTIONS.get(part.options, _ARROWS if part.options == 4 else "0123456789")
        rows = {chord_of(names[option]): [option] for option in range(part.options)}
    elif not others and isinstance(part, Bounded) and part.count <= len(_AXES):
        for places in np.ndindex((3,) * part.count):
            chord = chord_of(*(axis[place] for axis, place in zip(_AXES, places, strict=False)))
            rows[chord] = np.subtract(places, 1)
    if not rows:
        raise TenonError(
            f"There are no default keys for {brief(interface.spaces.action)}. Give them with "
            "--keys KEY=ACTION ..., writing each action as Python would, as in up=[0,1,0]."
        )
    return {chord: np.array([row], np.float32) for chord, row in rows.items()}


def actions_for(held: set[str], fresh: set[str], keys: KeyMap) -> list[np.ndarray]:
    """Returns the actions of the largest held chords. Ties go to those that were just pressed."""
    ranks = {chord: (len(chord), len(chord & fresh)) for chord in keys if chord <= held}
    return [keys[chord] for chord, rank in ranks.items() if rank == max(ranks.values())]


def describe(keys: KeyMap, interface: Interface) -> str:
    def text(row: np.ndarray) -> str:
        (action,) = interface.actions.members(row)
        return brief(action.tolist() if hasattr(action, "tolist") else action).replace(" ", "")

    return " ".join(f"{'+'.join(sorted(chord)) or 'none'}={text(x)}" for chord, x in keys.items())
