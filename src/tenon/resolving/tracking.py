"""Gives an agent in a fitted model the setpoints that its reward tracks."""

from dataclasses import replace

from tenon.dynamics.needs import PolicyNeeds
from tenon.settings import Settings, core
from tenon.settings.algorithm import RLSettings
from tenon.settings.control import Control
from tenon.settings.declaring import by_name

_OF_ANOTHER_DESIGN = ("frame_stack", "memory", "torso")
"""With one of these, the user has chosen what the policy gets."""


def for_a_model(control: Control, request: Settings, needs: PolicyNeeds) -> Control:
    """Returns `control` with the model's setpoints and, if it needs one, a rate limit."""
    values = by_name(request)
    is_open = all(values.get(name) == "auto" for name in _OF_ANOTHER_DESIGN)
    can_track = isinstance(core(request), RLSettings) and not values.get("hindsight")
    can_track &= isinstance(values.get("distribution"), str | None)
    if control.setpoints or not (needs.setpoints and is_open and can_track):
        return control
    most = control.max_change or (None if control.authority else needs.max_change)
    return replace(control, setpoints=needs.setpoints, max_change=most)  # type: ignore[arg-type]
