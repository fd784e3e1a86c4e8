"""What a simulated step earns and costs, and whether it ends the episode."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.datasets.held_out import evenly
from tenon.dynamics.functions import Function, Transitions
from tenon.dynamics.outcomes import Learnt
from tenon.dynamics.plant import Plant
from tenon.dynamics.support import Support
from tenon.errors import TenonError, brief

UNSUPPORTED = "unsupported"
"""The key of `info` that is 1 at a step that the log doesn't support."""


class Objective(NamedTuple):
    reward: Function | Learnt | None
    terminated: Function | Learnt | None
    costs: dict[str, Function]

    @classmethod
    def of(
        cls,
        plant: Plant,
        support: Support,
        functions: Mapping[str, Any],
        costs: Mapping[str, Any],
        learnt: Mapping[str, Learnt],
    ) -> Self:
        """`functions` and `learnt` may each have `reward` and `terminated`. A function wins."""
        sample, widths = Transitions.sample(plant.rows, plant.columns), _widths(plant, support)
        own: dict[str, Any] = dict.fromkeys(("reward", "terminated")) | dict(learnt)
        own |= {x: Function(x, y, plant.columns, sample, widths) for x, y in functions.items()}
        named = {
            x: Function(f"The cost {x}", y, plant.columns, sample, widths) for x, y in costs.items()
        }
        return cls(**own, costs=named)

    def only(self, members: Any) -> Self:
        reward, terminated = (x.only(members) if isinstance(x, Learnt) else x for x in self[:2])
        return self._replace(reward=reward, terminated=terminated)


def costs_in(given: Any) -> dict[str, Any]:
    """Checks the argument `costs`."""
    if not isinstance(given, Mapping | None) or not all(isinstance(x, str) for x in given or ()):
        raise TenonError(
            "costs maps names to functions, as in {'hot': lambda row, after: after['temp'] > 82}, "
            f"and is {brief(given)}."
        )
    for name in {UNSUPPORTED, "reward", "terminated"} & set(given or ()):
        raise TenonError(f"A model has its own {name}. Give that cost another name.")
    return dict(given or {})


def _widths(plant: Plant, support: Support) -> np.ndarray:
    """Returns the step over which each column's gradients are taken: twice its noise, or so."""
    structure, outputs = plant.structure, plant.structure.outputs
    widths = 0.02 * plant.rows.values[evenly(plant.rows.places, 50_000)].std(0, dtype=float)
    noise = 2 * support.noise.std(0) * outputs.spread
    widths[outputs.column] = np.clip(noise, widths[outputs.column], 10 * widths[outputs.column])
    are_choices = [x for x, options in enumerate(plant.columns.options) if options is not None]
    widths[[*structure.disturbances, *are_choices]] = 0
    return np.asarray(widths, np.float32)
