"""Collecting the steps that a user's own program makes, one call at a time."""

from typing import Any, NamedTuple, cast

import numpy as np

from tenon.data.policy_state import PolicyState
from tenon.data.trajectory import Trajectory, View
from tenon.envs.batch import Turn, read_reward
from tenon.envs.info_keys import InfoWatch
from tenon.errors import TenonError, brief
from tenon.learners.learner import OnlineLearner
from tenon.rollout.episodes import Episodes
from tenon.rollout.seats.seating import Seating
from tenon.rollout.soundness import require_sound
from tenon.rollout.transitions import TransitionBuilder
from tenon.settings import core
from tenon.settings.off_policy import OffPolicySettings
from tenon.spaces.given import WIDEN
from tenon.spaces.leaves import MisfitError, NotFiniteError
from tenon.spaces.masks import MASK_KEY, MaskOrigin

_ORDER = (
    "Call action = agent.explore(observation), apply the action, and then call "
    "agent.observe(observation, reward, terminated, truncated, info)."
)


class _Move(NamedTuple):
    """One whose outcome is yet to come."""

    view: View
    """As the policy was shown it."""
    decision: np.ndarray
    is_first: bool


class UserSteps:
    """A call that raises stores nothing."""

    def __init__(self, seating: Seating, copies: int, keys_seen: set[str]) -> None:
        """`keys_seen` is the run's own set of the keys that `info` has had, which it adds to."""
        self._seating, (self._seat,) = seating, seating.learning
        self._spec, self._interface = seating.specs(training=True)[None], self._seat.interface
        self._replays = isinstance(core(self._seat.settings), OffPolicySettings)
        # An update has as many steps as it would have from all copies.
        rollout = self._seat.rollout_spec
        self._builder = TransitionBuilder(rollout._replace(length=rollout.length * copies))
        self._episodes, self._keys_seen = Episodes(), keys_seen
        self._info_watch = InfoWatch({None: self._spec.info_keys})
        self.waiting = 0
        """The steps that are yet to be learnt from."""
        self._move: _Move | None = None
        self._reached: View | None = None
        """Where the open episode stands."""
        self._state: PolicyState | None = None
        self._episode = np.zeros(2)
        self._iteration = np.zeros(2)
        """Like `_episode`, a sum of rewards and a count of steps."""
        self._expects_a_cut = False
        """After loading or an error, when the system may well have moved on."""

    def explore(self, observation: Any, mask: Any, rng: np.random.Generator) -> Any:
        try:
            view = self._view(observation, mask)
            goes_on = self._goes_on(view)
            if goes_on and self._reached is not None and view.mask is None:
                view = view._replace(mask=self._reached.mask)
            self._require_a_mask(view, "explore")
            self._interface.require_an_action(view.observation, view.mask)
            player = self._seat.explorer()
            state = (self._state or player.blank).taken_over_by(player.blank)
            seen, rows, state = player.step(state, view, np.array([not goes_on]), rng)
            require_sound(self._interface, view, rows, state.memory)
        except TenonError:
            # A later observe would be of another step.
            self._move, self._expects_a_cut = None, True
            raise
        self._state = state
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
        if any(np.shape(x) not in ((), (1,)) or x not in (0, 1) for x in flags):
            raise TenonError(f"terminated and truncated are {brief(flags)}. {_ORDER}")
        if not (info is None or hasattr(info, "keys")):
            raise TenonError(f"info is {brief(info)}, and no mapping. {_ORDER}")
        terminated, ended = bool(flags[0]), any(flags)
        reward, extras = read_reward(reward), self._spec.extras(info)
        self._watch_keys(extras, is_last_chance=ended or info is None)
        decision = self._applied(move.decision, action)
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
        else:
            view = self._view(observation, mask)
            # Only a target from replay looks at what is allowed in the next state.
            if not terminated and (self._replays or view.mask is not None):
                self._require_a_mask(view, "observe", is_live=not ended)
            reached = self._state.reaching(view, np.zeros(1, bool))

        turn = Turn(None, move.view, None, None, is_first=move.is_first)
        self._builder.open(0, turn, move.view, decision)
        self._builder.close(0, None, reached, reward, terminated, ended and not terminated, extras)
        self.waiting += 1
        self._episode, self._iteration = np.add([self._episode, self._iteration], (reward, 1))
        if ended:
            self._episodes.add([self._episode.tolist()])
        self._move, self._reached, self._expects_a_cut = None, None if ended else view, False

    def rollout(self) -> Trajectory | None:
        """If one is full."""
        if not self._builder.is_full:
            return None
        trajectory = self._builder.take(1, self._interface)
        self.waiting -= len(trajectory.valid)
        return trajectory

    def compile(self, shown: View) -> None:
        """Has an updated policy act once, so that `explore` needn't wait for it."""
        self._seat.explorer().decide(shown, np.random.default_rng(0))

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
            "state": self._state and tuple(self._state),
            "sums": (self._episode, self._iteration),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._builder.restore(snapshot["builder"])
        self._episodes.restore(snapshot["episodes"])
        move, reached, state = snapshot["move"], snapshot["reached"], snapshot["state"]
        self._move = move and _Move(View(*move[0]), *move[1:])
        self._reached, self._state = reached and View(*reached), state and PolicyState(*state)
        self.waiting, (self._episode, self._iteration) = int(snapshot["waiting"]), snapshot["sums"]
        self._expects_a_cut = True

    def _watch_keys(self, extras: Any, is_last_chance: bool) -> None:
        """A real system is at stake, so a key must come within the first episode."""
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
        """Whether the open episode does. If not, it counts as truncated at its last good step."""
        reached = self._reached
        if reached is not None and all(map(np.array_equal, view.observation, reached.observation)):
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

    def _applied(self, decision: np.ndarray, action: Any) -> np.ndarray:
        """An on-policy update needs its own draw, so there an override is the system's doing."""
        if action is None or not self._replays:
            return decision
        reader = self._interface.given_actions
        try:
            (applied,) = reader.rows(reader.read(action, clips=True))
        except NotFiniteError:
            raise
        except MisfitError as error:
            raise TenonError(f"{error}{WIDEN} This step can still be observed.") from None
        return np.concatenate([applied, decision[len(applied) :]])
