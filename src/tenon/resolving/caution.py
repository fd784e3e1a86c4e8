"""Chooses how far a learner may stray from its log, by what the log holds."""

from typing import Any

import numpy as np

from tenon.datasets.variation import LITTLE, frames_of_a_linear_rule, has_hidden_state
from tenon.errors import TenonError, warn
from tenon.policy.linear_prior import NEEDED_SETTINGS, ActorWithPrior, obstacle
from tenon.resolving.draft import Draft
from tenon.resolving.logs import log_in
from tenon.settings.declaring import assuming, by_name
from tenon.settings.off_policy import LEAST_LEEWAY, USUAL_NOISE, OffPolicySettings
from tenon.spaces.matching import have_the_same_form

HANDOVER_WITH_DATA = 10_000
_SHORTEST_HANDOVER = 500
_WITH_A_PRIOR = {"linear_prior": True, **NEEDED_SETTINGS}


def linear_prior(draft: Draft) -> dict[str, Any]:
    """Gives the policy a linear prior if a line explains the log, or if `start_from` has one."""
    asked, has_a_source = by_name(draft.request), draft.task.source is not None
    has_a_log = any(asked.get(name) is not None for name in ("data", "demonstrations"))
    if asked.get("linear_prior") is True and not (
        has_a_log and (not has_a_source or _can_keep_it(draft))
    ):
        raise TenonError(
            "linear_prior needs data to fit its rule to, and any start_from must have one too, "
            "for the same spaces. Leave linear_prior out."
        )
    if log_in(draft.request) is None:
        return {}
    sample = draft.sample
    if sample is not None and not draft.interface.memory_width and has_hidden_state(sample):
        warn(
            "The logged controller moves on from its last action, as a PI controller does, and "
            "the observations don't show that action. A policy can't copy it, and may do much "
            "worse. Add the actuator's present position to the observations."
        )
    if has_a_source:
        return _WITH_A_PRIOR if _can_keep_it(draft) else {}
    if sample is None or not _can_have_one(draft):
        return {}
    frames = frames_of_a_linear_rule(sample)
    if frames == 2 and draft.is_open("frame_stack"):
        return _WITH_A_PRIOR | {"frame_stack": 2}
    return _WITH_A_PRIOR if frames == 1 else {}


def begins_as_a_clone(draft: Draft) -> bool:
    is_off_policy = isinstance(draft.request, OffPolicySettings)
    return is_off_policy and draft.task.source is None and log_in(draft.request) is not None


def handover_from_a_clone(draft: Draft) -> dict[str, Any]:
    """Lets the policy go from its clone sooner, the nearer the log is to random play."""
    share = 0.0 if draft.variation is None else float(np.mean(draft.variation.shares))
    steps = int(round(HANDOVER_WITH_DATA * min(2 * (1 - share), 1), -2))
    return {"handover_steps": max(steps, _SHORTEST_HANDOVER)}


def for_a_narrow_log(draft: Draft) -> dict[str, Any]:
    """Keeps the policy near the logged controller, in step with how little its actions varied."""
    asked, values = by_name(draft.request), {}
    if (
        not asked.keys() & {"inverse_temperature", "leeway"}
        or (variation := draft.variation) is None
    ):
        return {}
    if draft.is_open("inverse_temperature") and variation.is_narrow:
        # Advantages are then noise, which normalizing would blow up to full size.
        share = max(variation.shares.max() / LITTLE, 0.01)
        values["inverse_temperature"] = _rounded(draft.settings.inverse_temperature * share)
    leeway = variation.errors.min() / USUAL_NOISE
    if leeway < 1 and asked.get("cloning_weight", "auto") == "auto":
        values["leeway"] = _rounded(max(leeway, LEAST_LEEWAY))
    return values


def _can_have_one(draft: Draft) -> bool:
    if "linear_prior" not in by_name(draft.request):
        return False
    free = {name: x for name, x in _WITH_A_PRIOR.items() if draft.is_open(name)}
    wanted: Any = assuming(draft.request, draft.values | free)
    return bool(wanted.linear_prior) and not obstacle(wanted, draft.interface)


def _can_keep_it(draft: Draft) -> bool:
    source = draft.task.source
    return (
        source is not None
        and isinstance(source.policy.actor, ActorWithPrior)
        and have_the_same_form(source.interface, draft.interface)
        and _can_have_one(draft)
    )


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
