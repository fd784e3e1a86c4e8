"""Lets a person play at the terminal, by typing each move."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tenon.envs.batch import Turn
from tenon.envs.kinds import core_of
from tenon.errors import TenonError, show
from tenon.rollout.players import Move, Player
from tenon.settings.config import literal
from tenon.settings.players import Name
from tenon.spaces.actions import Choice
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import MASK_LEAF, Observation

_PIECES = "XO+#*@"
_MOST_LISTED = 64


class Typist(Player):
    """A player that shows the position, and asks until it gets a legal action."""

    is_a_rule = True

    def __init__(self, name: Name, interface: Interface, env: Any) -> None:
        self._name, self._interface, self._env = name, interface, env
        self._renders = "ansi" in getattr(env, "metadata", {}).get("render_modes", ())
        if self._renders:
            core_of(env).render_mode = "ansi"

    def take_turns(self, turns: Any, states: Any, rng: np.random.Generator) -> list[Move]:
        return [self._move(turn) for turn in turns]

    def step(self, *_: Any) -> Any:
        raise AssertionError("a person plays only in games, which take turns")

    def show_the_end(self) -> None:
        """Prints the last position, if the game still has one for this agent."""
        with suppress(AttributeError, LookupError, ValueError):
            self._show(self._interface.observations.read(self._env.observe(self._name)))

    def _move(self, turn: Turn) -> Move:
        self._show(turn.view.observation)
        reader = self._interface.given_actions
        while True:
            try:
                typed = input(f"{turn.name}, your move ({self._options(turn.view.mask)}): ")
            except EOFError:
                raise TenonError("The input ended before the game did.") from None
            try:
                flat = reader.read(literal(typed.strip()))
                if turn.view.mask is not None:
                    reader.require_legal(flat, turn.view.mask)
            except TenonError as error:
                show(error)
            else:
                return Move(reader.member(flat[0]))

    def _show(self, observation: Observation) -> None:
        """Prints what the environment renders as text, or else what this agent observes."""
        text = self._renders and self._env.render()
        show("", *(text.splitlines() if text else self._described(observation)))

    def _described(self, observation: Observation) -> Iterator[str]:
        for leaf, stored in zip(self._interface.observations.leaves, observation, strict=True):
            value = leaf.member(stored[0])
            if _is_a_board(value):
                yield from _board(value)
            elif not leaf.name.startswith(MASK_LEAF):
                yield from f"{leaf.name}: {value}".splitlines()

    def _options(self, mask: np.ndarray | None) -> str:
        actions = self._interface.actions
        part = actions.parts[0]
        if actions.is_nested or actions.width > 1 or not isinstance(part, Choice):
            return str(actions.declared)
        legal = part.low[0] + np.flatnonzero(np.ones(part.options) if mask is None else mask[0])
        return " ".join(map(str, legal[:_MOST_LISTED])) + " ..." * (len(legal) > _MOST_LISTED)


def _is_a_board(value: Any) -> bool:
    """Says whether the value has a plane of zeros and ones for each of a few kinds of piece."""
    if not (isinstance(value, np.ndarray) and value.ndim == 3 and value.shape[2] <= len(_PIECES)):
        return False
    return bool(np.isin(value, (0, 1)).all() and value.sum(2).max() <= 1)


def _board(planes: np.ndarray) -> Iterator[str]:
    yield " ".join(str(column % 10) for column in range(planes.shape[1]))
    for row in planes:
        yield " ".join(_PIECES[cell.argmax()] if cell.any() else "." for cell in row)
