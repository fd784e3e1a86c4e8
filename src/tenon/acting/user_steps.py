"""Collects the steps that a user's own loop takes with `explore` and `observe`."""

from typing import Any, NamedTuple, cast

import numpy as np

from tenon.acting.soundness import require_sound
from tenon.envs.batch import Turn, read_reward
from tenon.envs.info_keys import InfoWatch
from tenon.errors import TenonError, brief
from tenon.learners.online import OnlineLearner
from tenon.policy.state import PolicyState
from tenon.replay.trajectory import Trajectory, View
from tenon.rollout.episodes import Episodes
from tenon.rollout.transitions import TransitionBuilder
from tenon.seats.seating import Seating
from tenon.settings import core
from tenon.settings.off_policy import OffPolicySettings
from tenon.spaces.given import WIDEN
from tenon.spaces.leaves import MisfitError, NotFiniteError
from tenon.spaces.masks import MASK_KEY, MaskOrigin
from tenon.spaces.signals import GIVEN, RUNS_ON

_ORDER = (
    "Call action = agent.explore(observation), apply the action, and then call "
    "agent.observe(observation, reward, terminated, truncated, info)."
)


class _Move(NamedTuple):
    """A move whose outcome hasn't been observed yet."""

    view: View
    """The view that the policy was given."""
    decision: np.ndarray
    is_first: bool


class UserSteps:
    """Builds rollouts from `explore` and `observe` calls. A call that raises stores no step."""

    def __init__(
        self, seating: Seating, copies: int, keys_seen: set[str], positions: dict[Any, np.ndarray]
    ) -> None:
        """`keys_seen` and `positions` are the run's own, which it keeps up to date."""
        self._positions = positions
        self._seating, (self._seat,) = seating, seating.learning
        self._spec, self._interface = seating.specs(training=True)[None], self._seat.interface
        self._replays = isinstance(core(self._seat.settings), OffPolicySettings)
        # An update gets as many steps as it would from all the parallel environments.
        rollout = self._seat.rollout_spec
        self._builder = TransitionBuilder(rollout._replace(length=rollout.length * copies))
        self._episodes, self._keys_seen = Episodes(), keys_seen
        self._info_watch = InfoWatch({None: self._spec.info_keys})
        self.waiting = 0
        """The number of steps that haven't been trained on yet."""
        self._move: _Move | None = None
        self._reached: View | None = None
        """The latest observed view of the current episode."""
        self._restarts = False
        self._ended_at: View | None = None
        """The last view of the episode that has just ended, if one has."""
        self._state: PolicyState | None = None
        self._episode = np.zeros(2)
        self._iteration = np.zeros(2)
        """The current iteration's reward sum and step count. `_episode` holds the episode's."""
        self._expects_a_cut = False
        """True after loading or an error, when the real system may have moved on unobserved."""

    def restart(self) -> None:
        """Makes the next `explore` begin an episode, with new trends and a reset baseline."""
        self._restarts = self._interface.signals is not None

    def explore(self, observation: Any, mask: Any, rng: np.random.Generator) -> Any:
        try:
            view = self._view(observation, mask)
            goes_on = not self._restarts and self._goes_on(view)
            if goes_on and self._reached is not None and view.mask is None:
                view = view._replace(mask=self._reached.mask)
            self._require_a_mask(view, "explore")
            self._interface.require_an_action(view.observation, view.mask)
            player = self._seat.explorer()
            state = (self._state or player.blank).taken_over_by(player.blank)
            state = self._continued(state, view, goes_on)
            seen, rows, state = player.step(state, view, np.array([not goes_on]), rng)
            require_sound(self._interface, view, rows, state.memory)
        except TenonError:
            # Drop the pending move, since a later `observe` would describe a different step.
            self._move, self._expects_a_cut = None, True
            raise
        self._state, self._ended_at, self._restarts = state, None, False
        if (signals := self._interface.signals) is not None:
            self._positions[None] = signals.last(state.kept)
        self._move = _Move(seen.shown(view), rows[0], not goes_on)
        self._reached, self._expects_a_cut = None, False
        if not goes_on:
            self._episode = np.zeros(2)
        return self._interface.actions.members(rows[:, : self._interface.actions.width])[0]

    def observe(
        self, observation: Any, reward: Any, flags: Any, info: Any, action: Any, mask: Any
    ) -> None:
        if (move := self._move) is None or self._state is None:
            raise TenonError(f"observe came with no explore before it. {_ORDER}")
        self._expects_a_cut = True
        # An override is noted first, since it often comes with a reading that is refused below.
        decision, state = self._applied(move.decision, self._state, action)
        if any(np.shape(x) not in ((), (1,)) or x not in (0, 1) for x in flags):
            raise TenonError(f"terminated and truncated are {brief(flags)}. {_ORDER}")
        if not (info is None or hasattr(info, "keys")):
            raise TenonError(f"info is {brief(info)}, and no mapping. {_ORDER}")
        terminated, ended = bool(flags[0]), any(flags)
        reward, extras = read_reward(reward), self._spec.extras(info)
        self._watch_keys(extras, is_last_chance=ended or info is None)
        mask = (info or {}).get(MASK_KEY) if mask is None else mask
        if terminated and not self._spec.needs_goals:
            try:
                self._view(observation, mask)
            except TenonError:
                # Nothing bootstraps from a terminal state, so its observation may be anything.
                observation = None
        if observation is None:
            self._spec.allow_no_observation(terminated)
            view, reached = None, move.view
            if state.advice is not None:
                # The learner reads the choice that was made from the state after it.
                player, raw = self._seat.explorer(), self._as_given(move.view)
                state = player.foreseeing(state, raw, skipped=True)
                reached = state.reaching(raw, np.zeros(1, bool), player.links)
        else:
            view = self._view(observation, mask)
            # Only an off-policy target uses the next state's mask.
            if not terminated and (self._replays or view.mask is not None):
                self._require_a_mask(view, "observe", is_live=not ended)
            player = self._seat.explorer()
            state = player.foreseeing(state, view, skipped=terminated)
            reached = state.reaching(view, np.zeros(1, bool), player.links)

        self._state, self._ended_at = state, (view or View((), None)) if ended else None
        turn = Turn(None, move.view, None, None, is_first=move.is_first)
        self._builder.open(0, turn, move.view, decision)
        self._builder.close(0, None, reached, reward, terminated, ended and not terminated, extras)
        self.waiting += 1
        self._episode, self._iteration = np.add([self._episode, self._iteration], (reward, 1))
        if ended:
            self._episodes.add([self._episode.tolist()])
        self._move, self._reached, self._expects_a_cut = None, None if ended else view, False

    def rollout(self) -> Trajectory | None:
        """Removes and returns a full rollout, or returns None if there is none yet."""
        if not self._builder.is_full:
            return None
        trajectory = self._builder.take(1, self._interface)
        self.waiting -= len(trajectory.valid)
        return trajectory

    def compile(self, shown: View) -> None:
        """Runs an updated policy once, so that `explore` doesn't wait for it to compile."""
        self._seat.explorer().behaviour(shown, np.random.default_rng(0))

    def report(self, ends_iteration: bool) -> dict[str, float]:
        total, steps = self._iteration.tolist()
        if ends_iteration:
            self._iteration = np.zeros(2)
        return self._episodes.metrics() | {"reward_per_step": total / steps}

    def snapshot(self) -> dict[str, Any]:
        move = self._move and (tuple(self._move.view), *self._move[1:])
        return {
            "builder": self._builder.snapshot(),
            "episodes": self._episodes.snapshot(),
            "waiting": self.waiting,
            "move": move,
            "reached": self._reached and tuple(self._reached),
            "state": self._state and self._state.snapshot(),
            "restarts": self._restarts,
            "ended_at": self._ended_at and tuple(self._ended_at),
            "sums": (self._episode, self._iteration),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._builder.restore(snapshot["builder"])
        self._episodes.restore(snapshot["episodes"])
        move, reached, state = snapshot["move"], snapshot["reached"], snapshot["state"]
        self._move = move and _Move(View(*move[0]), *move[1:])
        self._reached, self._state = (
            reached and View(*reached),
            state and PolicyState.restore(state),
        )
        self._ended_at = snapshot["ended_at"] and View(*snapshot["ended_at"])
        self._restarts = snapshot["restarts"]
        self.waiting, (self._episode, self._iteration) = int(snapshot["waiting"]), snapshot["sums"]
        self._expects_a_cut = True

    def _watch_keys(self, extras: Any, is_last_chance: bool) -> None:
        """Requires each needed `info` key in the first episode, as a real system is at stake."""
        watch = self._info_watch
        watch.awaited -= self._keys_seen
        if watch.awaited:
            watch.see([(None, extras, is_last_chance)])
            self._keys_seen |= watch.seen
            if is_last_chance:
                watch.conclude()

    def _view(self, observation: Any, mask: Any) -> View:
        view = View(self._interface.observations.read(observation), None)
        if mask is None and self._interface.mask_in_observation:
            mask = observation[MASK_KEY]
        return view if mask is None else view._replace(mask=self._interface.masks.read(mask)[None])

    def _as_given(self, shown: View) -> View:
        """Returns the view from which a policy with derived inputs was shown this one."""
        leaves, is_stacked = shown.observation[:-1], self._interface.frames > 1
        return View(tuple(x[:, -1] if is_stacked else x for x in leaves), shown.mask)

    def _require_a_mask(self, view: View, call: str, is_live: bool = True) -> None:
        origins = self._seating.mask_origins
        if view.mask is not None:
            cast(OnlineLearner[Any], self._seat.learner).require_masks_to_agree(True)
            self._interface.masks.require_a_legal_action(view.mask, is_live)
            origins[None] = origins[None] or MaskOrigin.INFO
        elif origins[None] is not None and is_live:
            raise TenonError(
                f"The agent has had masks, and {call} got none. Pass the one that goes with its "
                "observation, as mask=."
            )

    def _goes_on(self, view: View) -> bool:
        """Returns whether `view` continues the current episode, which is otherwise truncated."""
        reached = self._reached
        if _are_alike(view, reached):
            return True
        if not self._expects_a_cut and (self._move or reached):
            cause = (
                "explore came twice, with no observe between"
                if self._move
                else "explore got another observation than the last observe did"
            )
            self._seat.learner.health.warn_once(
                cause,
                f"{cause}. The open episode is truncated at its last good step, and a new one "
                f"begins, as it will whenever that happens again. {_ORDER}",
            )
        return False

    def _continued(self, state: PolicyState, view: View, goes_on: bool) -> PolicyState:
        """Returns the state with the positions that the next action has to move from.

        The trends and the baseline run on when an episode was cut, or begins where the last ended.
        """
        if (signals := self._interface.signals) is None:
            return state
        is_seamless = _are_alike(view, self._ended_at) and not self._restarts
        was_cut = self._state is not None and self._ended_at is None and not self._restarts
        runs_on = was_cut or is_seamless
        if state.advice is not None and not (goes_on or is_seamless):
            state = state._replace(advice=state.advice * np.nan)
        if (position := self._positions.get(None)) is None:
            return state
        return state._replace(
            kept=signals.moved_to(state.kept, position, RUNS_ON if runs_on else GIVEN)
        )

    def _applied(
        self, decision: np.ndarray, state: PolicyState, action: Any
    ) -> tuple[np.ndarray, PolicyState]:
        """Puts the action that the user applied into the decision, and into the policy's state.

        An on-policy update uses the policy's own sample, so it treats an override as part of the
        environment.
        """
        signals = self._interface.signals
        if action is None or not (self._replays or signals):
            return decision, state
        reader = self._interface.given_actions
        try:
            rows = reader.rows(reader.read(action, clips=True))
        except NotFiniteError:
            raise
        except MisfitError as error:
            raise TenonError(f"{error}{WIDEN} This step can still be observed.") from None
        if signals is not None:
            self._positions[None] = signals.actuators.positions(rows)
            state = state._replace(kept=signals.moved_to(state.kept, self._positions[None]))
        return np.concatenate([rows[0], decision[rows.shape[1] :]]), state


def _are_alike(view: View, other: View | None) -> bool:
    theirs = other.observation if other else ()
    return bool(theirs) and all(map(np.array_equal, view.observation, theirs))
