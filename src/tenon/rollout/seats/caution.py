"""Chooses the defaults that depend on what a log holds: how far a learner may stray from it."""

import warnings
from typing import Any

import numpy as np

from tenon.data.demonstrations.demonstrations import from_setting
from tenon.data.demonstrations.fitting import sample_of
from tenon.data.variation import (
    LITTLE,
    Sample,
    Variation,
    frames_of_a_linear_rule,
    has_hidden_state,
    variation_of,
)
from tenon.errors import TenonError, TenonWarning, warn
from tenon.networks.linear_prior import NEEDED_SETTINGS, ActorWithPrior, obstacle
from tenon.rollout.seats.seat import PolicySeat
from tenon.settings import Settings
from tenon.settings.declaring import by_name, given_names, with_other_defaults
from tenon.settings.imitation import BC
from tenon.settings.off_policy import LEAST_LEEWAY, USUAL_NOISE, OffPolicySettings
from tenon.settings.offline import IQL
from tenon.spaces.interface import Interface
from tenon.spaces.matching import moved_columns

_SHORTEST_HANDOVER = 500
_WITH_A_PRIOR = {"linear_prior": True, **NEEDED_SETTINGS}


def defaults_for_the_log(
    given: Settings, interface: Interface, source: PolicySeat | None
) -> dict[str, Any]:
    """Returns the defaults that follow from `data`, or from BC's demonstrations."""
    values = by_name(given)
    log = values.get("demonstrations" if isinstance(given, BC) else "data")
    if values.get("linear_prior") and (
        log is None or not (source is None or _can_keep_the_prior(given, interface, source))
    ):
        raise TenonError(
            "linear_prior needs data to fit its rule to, and any start_from must have one too, "
            "for the same spaces. Leave linear_prior out."
        )
    if log is None or values.get("handover_steps", "auto") is None:
        return {}
    sample = _sample(log, interface)
    defaults: dict[str, Any] = {}
    if sample is not None and not interface.memory_width and has_hidden_state(sample):
        warn(
            "The logged controller moves on from its last action, as a PI controller does, and "
            "the observations don't show that action. A policy can't copy it, and may do much "
            "worse. Add the actuator's present position to the observations."
        )
    if source is None:
        defaults |= {} if sample is None else _for_the_network(given, interface, sample)
    elif _can_keep_the_prior(given, interface, source):
        defaults |= _WITH_A_PRIOR
    if isinstance(given, BC):
        return defaults
    variation = sample and variation_of(sample)
    if isinstance(given, OffPolicySettings) and source is None:
        defaults |= _to_begin_as_a_clone(given, variation)
    if variation is None:
        return defaults
    if isinstance(given, IQL) and variation.is_narrow:
        # Advantages are then noise, which normalizing would blow up to full size.
        share = max(variation.shares.max() / LITTLE, 0.01)
        defaults["inverse_temperature"] = _rounded(IQL.inverse_temperature * share)
    leeway = variation.errors.min() / USUAL_NOISE
    if leeway < 1 and "cloning_weight" not in given_names(given):
        defaults["leeway"] = _rounded(max(leeway, LEAST_LEEWAY))
    return defaults


def have_the_same_form(old: Interface, new: Interface) -> bool:
    """Whether weights fit both as they are. Equal Dicts may list their keys in other orders."""
    old_names, new_names = (
        [x.name for x in each.leaves] + [x.name for x in each.actions.leaves] for each in (old, new)
    )
    is_alike = old.spaces.is_same(new.spaces) and old_names == new_names
    return is_alike and old.budget == new.budget and not moved_columns(old, new)


def _sample(log: Any, interface: Interface) -> Sample | None:
    """The learner reads the log again, and it reports whatever is wrong with it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TenonWarning)
        try:
            return sample_of(from_setting(log), interface)
        except TenonError:
            return None


def _for_the_network(given: Settings, interface: Interface, sample: Sample) -> dict[str, Any]:
    if not _can_have_a_prior(given, interface):
        return {}
    frames = frames_of_a_linear_rule(sample)
    if frames == 2 and "frame_stack" not in given_names(given):
        return _WITH_A_PRIOR | {"frame_stack": 2, "stacked_frames": True}
    return _WITH_A_PRIOR if frames == 1 else {}


def _can_have_a_prior(given: Settings, interface: Interface) -> bool:
    if not hasattr(given, "linear_prior"):
        return False
    wanted: Any = with_other_defaults(given, _WITH_A_PRIOR)
    return bool(wanted.linear_prior) and not obstacle(wanted, interface)


def _can_keep_the_prior(given: Settings, interface: Interface, source: PolicySeat) -> bool:
    return (
        isinstance(source.policy.actor, ActorWithPrior)
        and have_the_same_form(source.interface, interface)
        and _can_have_a_prior(given, interface)
    )


def _to_begin_as_a_clone(given: OffPolicySettings, variation: Variation | None) -> dict[str, Any]:
    """The nearer the log is to random play, the sooner the policy is let go from its clone."""
    defaults = {**given.defaults_after_start, **given.defaults_after_start_with_data}
    share = 0.0 if variation is None else float(np.mean(variation.shares))
    steps = int(round(defaults["handover_steps"] * min(2 * (1 - share), 1), -2))
    return defaults | {"handover_steps": max(steps, _SHORTEST_HANDOVER)}


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
