"""The inputs that an agent derives for itself, which its networks get as one more leaf.

    levels:      the last action | the baseline's action
    deviations:  each reading minus its setpoint | the trends of the readings and the last action

A trend is a value minus its running mean. The deviations are all zero when the plant rests on its
setpoints, and only an agent with `setpoints` has them.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.errors import TenonError, warn
from tenon.settings.control import Control
from tenon.spaces.actions import ActionSpace
from tenon.spaces.actuators import Actuators
from tenon.spaces.leaves import Numbers, Observation
from tenon.spaces.readings import Readings

TIME_CONSTANTS = (2, 8, 32)
"""Those of the running means, in steps."""
_RATES = 1 / np.array(TIME_CONSTANTS, np.float32)
_MOST_OUT_OF_REACH = 0.01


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

    That is one float32 row: the last positions, how the next episode is to start, and the running
    means.
    """

    def __init__(
        self, readings: Readings, actions: ActionSpace, control: Control, pairs: list[list[int]]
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
        self.leaf = Derived(own.size * (1 + self.has_a_baseline), len(pairs), self._trends)
        self.kept_size = own.size + 1 + self._trends

    def __str__(self) -> str:
        parts = ["the last action", *["the baseline's"] * self.has_a_baseline]
        return ", ".join(parts + ["errors and trends"] * bool(self.pairs))

    def last(self, kept_or_derived: Any) -> Any:
        return kept_or_derived[..., : self.actuators.size]

    def advice(self, derived: Any) -> Any:
        size = self.actuators.size
        return derived[..., size : 2 * size] if self.has_a_baseline else None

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
        means = []
        if self.pairs:
            now = xp.concat([readings, last], axis=-1)
            for n, rate in enumerate(_RATES):
                before = kept[..., size + 1 + n * now.shape[-1] :][..., : now.shape[-1]]
                means.append(xp.where(is_new, now, before + rate * (now - before)))
        kept = xp.concat([last, xp.zeros_like(last[..., :1]), *means], axis=-1)
        return self._derived(readings, last, advice, means), kept

    def of_a_log(
        self, observation: Observation, rows: np.ndarray, start: np.ndarray, acted: Any, advise: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the derived inputs of logged steps, and the choices that give their actions.

        `acted` is false in the rows that hold an episode's last observation, and no action.
        `advise` returns the baseline's positions, if there is one.
        """
        from scipy.signal import lfilter

        readings, positions = self.readings(observation), self.actuators.positions(rows)
        advice = advise() if self.has_a_baseline else None
        first = positions if advice is None else advice
        last = np.where(start[:, None], first, np.roll(positions, 1, axis=0))
        episodes = np.split(np.hstack([readings, last]), np.flatnonzero(start)[1:])
        means = [
            np.vstack([x[0] + lfilter([rate], [1, rate - 1], x - x[0], axis=0) for x in episodes])
            for rate in _RATES.tolist() * bool(self.pairs)
        ]
        self._watch_the_reach(rows[acted], last[acted], None if advice is None else advice[acted])
        derived = self._derived(readings, last, advice, means).astype(np.float32)
        return derived, self.actuators.chosen(rows, last, advice)

    def _derived(self, readings: Any, last: Any, advice: Any, means: list[Any]) -> Any:
        xp = readings.__array_namespace__()
        parts = [last, advice] if self.has_a_baseline else [last]
        if self.pairs:
            ours, theirs = np.array(self.pairs).T
            now = xp.concat([readings, last], axis=-1)
            parts += [readings[..., ours] - readings[..., theirs], *(now - x for x in means)]
        return xp.concat(parts, axis=-1)

    def _watch_the_reach(self, rows: np.ndarray, last: np.ndarray, advice: Any) -> None:
        if self.actuators.step is None and not self.has_a_baseline:
            return
        share = (np.abs(self.actuators.shares(rows, last, advice)) > 1.01).any(-1).mean()
        if share > _MOST_OUT_OF_REACH:
            what, name = (
                ("lie further from the baseline's", "authority")
                if self.has_a_baseline
                else ("change by more", "max_change")
            )
            warn(
                f"{share:.0%} of the logged actions {what} than {name} allows. Each is learnt as "
                f"the nearest one allowed, which had other effects. Raise {name}, or leave those "
                "stretches out of the log."
            )
