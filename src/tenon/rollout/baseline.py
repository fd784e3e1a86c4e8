"""Runs the rule that an agent's corrections are added to, once for each observation."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from tenon.envs.batch import Turn
from tenon.errors import TenonError, warn
from tenon.policy.state import PolicyState
from tenon.replay.trajectory import View
from tenon.rollout.rules import FunctionPlayer, apart
from tenon.spaces.interface import Interface
from tenon.spaces.signals import RUNS_ON, UNKNOWN

_CHECKS = 8
"""The number of steps at which a rule without `reset` is checked for having no state."""


class Baseline:
    def __init__(self, function: Callable[..., Any] | None, interface: Interface) -> None:
        assert interface.signals is not None
        # The user may be running the same object beside the agent, or in another agent.
        self._player = function and FunctionPlayer(apart(function), interface, "The baseline")
        self._interface, self._signals = interface, interface.signals
        self._rng = np.random.default_rng(0)
        self._has_warned, self._checks_left = False, _CHECKS

    def advised(
        self, state: PolicyState, view: View, starting: np.ndarray, skipped: Any = False
    ) -> PolicyState:
        """Returns the state with the rule's action for `view`, in each row that lacks one.

        A rule with state is reset where an episode begins, unless the system has run on.
        """
        is_first = starting & (self._signals.start(state.kept) != RUNS_ON)
        is_due = (is_first | np.isnan(state.advice[:, 0])) & np.logical_not(skipped)
        advice, rules = np.nan_to_num(state.advice), state.rules.copy()
        for row in np.flatnonzero(is_due).tolist():
            is_lost = rules[row] is None and not starting[row]
            is_known = not starting[row] or self._signals.start(state.kept)[row] != UNKNOWN
            last = self._signals.last(state.kept)[row] if is_known else None
            advice[row], rules[row] = self._asked(view, row, rules[row], is_first[row], last)
            if is_lost and rules[row] is not None and not self._has_warned:
                self._has_warned = True
                warn(
                    "The baseline is reset in the middle of an episode, since a checkpoint can't "
                    "hold its state. Until that episode ends, it may act otherwise than it would "
                    "have. For a smooth start, have its reset take action, the present position."
                )
        if self._checks_left and is_due.sum() > 1:
            self._require_no_shared_state(view, row := int(is_due.argmax()), advice[row])
        return state._replace(advice=advice, rules=rules)

    def _require_no_shared_state(self, view: View, row: int, advice: np.ndarray) -> None:
        """Asks a rule that seems to have no state again, now that it has served other rows."""
        assert self._player is not None
        self._checks_left -= 1
        if self._player.has_state or "rng" in self._player.asks_for:
            return
        if (self._asked(view, row, None, False)[0] != advice).any():
            raise TenonError(
                "The baseline gave two different actions for one observation, so it has a state "
                "that parallel environments would share. Pass an object with __call__ and reset(), "
                "and not a function around one. Tenon then keeps a copy for each environment."
            )

    def on_trial(self, state: PolicyState) -> PolicyState:
        """Returns the state with copies of the rules, which may be asked without any effect."""
        try:
            return state._replace(rules=copy.deepcopy(state.rules))
        except (TypeError, copy.Error):
            raise TenonError(
                "inspect would advance the baseline's state, since copy.deepcopy can't copy it. "
                "Give it a __deepcopy__, or keep what can't be copied outside it."
            ) from None

    def for_a_log(self, view: View, start: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Returns the rule's actions for logged observations, given where each episode starts."""
        rule = None
        advice = np.zeros((len(start), self._signals.actuators.size), np.float32)
        for row, is_first in enumerate(start.tolist()):
            advice[row], rule = self._asked(view, row, rule, is_first, positions[row])
        return advice

    def _asked(
        self, view: View, row: int, rule: Any, is_first: bool, last: Any = None
    ) -> tuple[np.ndarray, Any]:
        if self._player is None:
            raise TenonError(
                "The agent adds its corrections to a baseline, and a checkpoint holds no code. "
                "Load it with parts={'baseline': rule}, or pass --part baseline=FILE.py:name."
            )
        inputs, reader = self._interface.actor_inputs, self._interface.given_actions
        seen = tuple(x for x, sees in zip(view.observation, inputs.sees, strict=True) if sees)
        turn = Turn(None, View((), None), inputs.space.member(seen, row), None, is_first=is_first)
        position = None
        if last is not None and (is_first or rule is None) and self._player.has_state:
            position = reader.actions.members(self._signals.actuators.rows(last[None]))[0]
        # Its action may pass a bound, as an unclipped PI's does. The agent's never will.
        flat, rule = self._player.asked(turn, rule, self._rng, reader.read_any, position)
        return self._signals.actuators.positions(reader.rows(flat))[0], rule
