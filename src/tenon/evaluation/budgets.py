"""Raises if a player that wasn't trained with a budget, such as a baseline rule, exceeds it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.envs.batch import Turn
from tenon.errors import TenonError
from tenon.replay.trajectory import View
from tenon.rollout.players import Move, Player
from tenon.settings.budget import Budget
from tenon.spaces.budget import Capacity, Loads, require_within
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import MisfitError, Observation


class OverBudgetError(TenonError):
    """Raised when a player's action exceeds the task's budget."""


def held_to(budget: Budget, player: Player, interface: Interface) -> Player:
    """Wraps a player so that it raises whenever its action exceeds the budget."""
    return _Held(player, interface, budget)


class _Held(Player):
    def __init__(self, player: Player, interface: Interface, budget: Budget) -> None:
        self._player, self._interface = player, interface
        self.is_a_rule, self.blank = player.is_a_rule, player.blank
        self._loads = Loads.of(budget, interface.actions)
        self._capacity = Capacity.of(budget, interface.observations)

    def take_turns(
        self, turns: Sequence[Turn], states: Sequence[Any], rng: np.random.Generator
    ) -> Sequence[Move]:
        moves, reader = self._player.take_turns(turns, states, rng), self._interface.given_actions
        for turn, move in zip(turns, moves, strict=True):
            self._require_within(turn.view.observation, reader.rows(reader.read(move.action)))
        return moves

    def step(self, state: Any, view: View, starting: np.ndarray, rng: np.random.Generator) -> Any:
        return self._player.step(state, view, starting, rng)

    def vet(self, view: View, rows: np.ndarray, active: Sequence[bool] | None) -> None:
        chosen = slice(None) if active is None else np.flatnonzero(active)
        self._require_within(view.rows(chosen).observation, rows[chosen])

    def _require_within(self, observation: Observation, rows: np.ndarray) -> None:
        try:
            require_within(self._loads, self._capacity.read(observation), rows)
        except MisfitError as error:
            raise OverBudgetError(str(error).partition(",")[0]) from None
