"""The inputs that an agent derives for itself, which its networks get as one more leaf.

    levels:      the last action | the baseline's action, and the last correction to it
    deviations:  each reading minus its setpoint | the trends of the readings and the last action

A trend is a value minus its running mean. The deviations are all zero when the plant rests on its
setpoints, and only an agent with `setpoints` has them.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, warn
from tenon.settings.control import Control
from tenon.spaces.actuators import Actuators
from tenon.spaces.given import ActionReader
from tenon.spaces.leaves import Numbers, Observation
from tenon.spaces.readings import Readings

TIME_CONSTANTS = (2, 8, 32)
"""Those of the running means, in steps."""
_RATES = 1 / np.array(TIME_CONSTANTS, np.float32)
_MOST_OUT_OF_REACH = 0.01
_FAST = "change by more", "max_change", ""
_FAR_OR_FAST = (
    "leave the baseline's further or faster",
    "authority",
    " If the log is the rule's own, its gaps may be the cause, since the rule is reset at each. "
    "Have its reset take action, the present position.",
)


UNKNOWN, GIVEN, RUNS_ON = 0, 1, 2
"""How an episode starts: from unknown positions, from given ones, or just where the last ended."""


class Derived(Numbers):
    """The leaf of derived inputs. Its first `levels` elements are levels, the rest deviations."""

    def __init__(self, levels: int, errors: int, trends: int) -> None:
        space = spaces.Box(-np.inf, np.inf, (levels + errors + trends,))
        super().__init__("derived inputs", space)
        self.levels, elements = levels, list(range(self.size))
        slowest = elements[self.size - trends // len(_RATES) :]
        self.units = (*elements[: levels + errors], *slowest * len(_RATES))
        """For each element, the one whose spread it is divided by.

        A fast trend is mostly sensor noise. In its own spread it would weigh as much as any input,
        and make the action chatter, so it is measured like the slowest trend of the same value.
        """


class Signals:
    """Derives the inputs, from what it *keeps* between steps.

    That is one float32 row: the last positions, how the next episode is to start, any correction to
    a baseline, and the running means.
    """

    def __init__(
        self, readings: Readings, actions: ActionReader, control: Control, pairs: list[list[int]]
    ) -> None:
        asked_by = "baseline" if control.authority else next(iter(control.config()), None)
        self.readings, self.pairs = readings, pairs
        self.actuators = own = Actuators(actions, control, asked_by or "A total of action_change")
        self.has_a_baseline = own.authority is not None
        if pairs and own.step is None and not self.has_a_baseline and own.centre.any():
            raise TenonError(
                "setpoints needs a policy that chooses moves or corrections, since only those are "
                "zero on the setpoint. Pass max_change or baseline too. If the action is a move "
                "already, declare it with bounds that are equally far from 0."
            )
        self._trends = (readings.size + own.size) * len(_RATES) * bool(pairs)
        self.leaf = Derived(own.size * (1 + 2 * self.has_a_baseline), len(pairs), self._trends)
        self._means_begin = own.size + 1 + own.size * self.has_a_baseline
        self.kept_size = self._means_begin + self._trends

    def __str__(self) -> str:
        parts = ["the last action", *["the baseline's"] * self.has_a_baseline]
        return ", ".join(parts + ["errors and trends"] * bool(self.pairs))

    def last(self, kept_or_derived: Any) -> Any:
        return kept_or_derived[..., : self.actuators.size]

    def correction(self, derived: Any) -> Any:
        return derived[..., 2 * self.actuators.size : 3 * self.actuators.size]

    def features(self, readings: Any, derived: Any) -> Any:
        """Returns the features that familiarity is judged by."""
        return readings.__array_namespace__().concat([readings, self.last(derived)], axis=-1)

    def start(self, kept: Any) -> Any:
        return kept[..., self.actuators.size]

    def moved_to(self, kept: Any, positions: Any, start: int = UNKNOWN) -> Any:
        """Returns what is kept once the actuators are at `positions`."""
        xp, size = kept.__array_namespace__(), self.actuators.size
        flag = xp.full_like(kept[..., :1], start)
        return xp.concat([positions, flag, kept[..., size + 1 :]], axis=-1)

    def advanced(
        self, kept: Any, readings: Any, starting: Any, advice: Any, guess: Any
    ) -> tuple[Any, Any]:
        """Returns the derived inputs for a new observation, and what is kept afterwards.

        An episode starts from the positions that were given, or else from the baseline's, or else
        from the `guess`.
        """
        xp, size = readings.__array_namespace__(), self.actuators.size
        is_unknown = (starting & (self.start(kept) == UNKNOWN))[..., None]
        is_new = (starting & (self.start(kept) != RUNS_ON))[..., None]
        last = xp.where(is_unknown, advice if self.has_a_baseline else guess, self.last(kept))
        levels, means = [last], []
        if self.has_a_baseline:
            levels += [advice, xp.where(is_new, 0, kept[..., size + 1 : self._means_begin])]
        if self.pairs:
            now = xp.concat([readings, last], axis=-1)
            for n, rate in enumerate(_RATES):
                before = kept[..., self._means_begin + n * now.shape[-1] :][..., : now.shape[-1]]
                means.append(xp.where(is_new, now, before + rate * (now - before)))
        kept = xp.concat([last, xp.zeros_like(last[..., :1]), *levels[2:], *means], axis=-1)
        return self._derived(readings, levels, means), kept

    def applied(self, rows: Any, kept: Any, advice: Any, is_trusted: Any) -> tuple[Any, Any]:
        """Returns the rows with the applied action in place of the choice, and what is then kept.

        Where the policy isn't trusted, the baseline gets no correction.
        """
        xp, own, target = rows.__array_namespace__(), self.actuators, None
        if self.has_a_baseline:
            before = kept[..., own.size + 1 : self._means_begin]
            correction = xp.where(is_trusted, own.corrected(rows, before), 0)
            target = advice + correction
        rows, positions = own.applied(rows, self.last(kept), target)
        parts = [positions, kept[..., own.size : own.size + 1]]
        parts += [correction] if self.has_a_baseline else []
        return rows, xp.concat([*parts, kept[..., self._means_begin :]], axis=-1)

    def chosen(self, rows: Any, derived: Any, next_derived: Any) -> Any:
        """Returns the rows of an agent's own steps, with its choices in place of the actions."""
        own = self.actuators
        if self.has_a_baseline:
            return own.chosen(rows, own.corrections(*map(self.correction, (derived, next_derived))))
        return rows if own.step is None else own.chosen(rows, own.moves(rows, self.last(derived)))

    def of_a_log(
        self, observation: Observation, rows: np.ndarray, start: np.ndarray, acted: Any, advise: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the derived inputs of logged steps, and the choices that give their actions.

        `acted` is false in the rows that hold an episode's last observation, and no action.
        `advise` returns the baseline's positions, if there is one, given the logged ones.
        """
        from scipy.signal import lfilter

        def before(values: np.ndarray, at_first: Any) -> np.ndarray:
            return np.where(start[:, None], at_first, np.roll(values, 1, axis=0))

        own, readings = self.actuators, self.readings(observation)
        if self.has_a_baseline:
            correction = own.correction_in(rows, advice := advise(own.positions(rows)))
            levels = [before(own.positions(rows), advice), advice, before(correction, 0)]
            choices = own.corrections(levels[2], correction)
            is_out_of_reach = abs(own.positions(rows) - advice) > 1.01 * own.authority
            _watch_the_reach((is_out_of_reach | (abs(choices) > 1.01))[acted], _FAR_OR_FAST)
            chosen = own.chosen(rows, choices)
        else:
            levels, chosen = [before(own.positions(rows), own.positions(rows))], rows
            if own.step is not None:
                choices = own.moves(rows, levels[0])
                _watch_the_reach((abs(choices) > 1.01)[acted], _FAST)
                chosen = own.chosen(rows, choices)
        episodes = np.split(np.hstack([readings, levels[0]]), np.flatnonzero(start)[1:])
        means = [
            np.vstack([x[0] + lfilter([rate], [1, rate - 1], x - x[0], axis=0) for x in episodes])
            for rate in _RATES.tolist() * bool(self.pairs)
        ]
        return self._derived(readings, levels, means).astype(np.float32), chosen

    def _derived(self, readings: Any, levels: list[Any], means: list[Any]) -> Any:
        xp, deviations = readings.__array_namespace__(), []
        if self.pairs:
            ours, theirs = np.array(self.pairs).T
            now = xp.concat([readings, levels[0]], axis=-1)
            deviations = [readings[..., ours] - readings[..., theirs], *(now - x for x in means)]
        return xp.concat([*levels, *deviations], axis=-1)


def _watch_the_reach(is_out_of_reach: np.ndarray, fault: tuple[str, str, str]) -> None:
    if (share := is_out_of_reach.any(-1).mean()) > _MOST_OUT_OF_REACH:
        warn(
            f"{share:.0%} of the logged actions {fault[0]} than {fault[1]} allows. Each is learnt "
            f"as the nearest one allowed, which had other effects. Raise {fault[1]}, or leave "
            f"those stretches out of the log.{fault[2]}"
        )
