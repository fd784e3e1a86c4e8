"""Resolves a request for a task, and a saved run's settings after a change."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Generic, NamedTuple

from tenon.errors import TenonError
from tenon.resolving.draft import Draft, Task
from tenon.resolving.rules import FOR_THE_TASK, FROM_OTHER_SETTINGS, Computed, Rule
from tenon.settings import Settings, core
from tenon.settings.declaring import (
    A,
    assuming,
    by_name,
    choices_in,
    declarations,
    overridden,
    request_of,
    usual_value,
    with_choices,
)
from tenon.settings.groups import GameGroup, group
from tenon.settings.imitation import GAIL
from tenon.settings.sources import DATA_SETTINGS

_FOLLOW_OTHERS = {
    *("rollout_steps", "minibatch_size", "max_kl", "updates_per_step", "n_step", "tau"),
    *("continuous_entropy", "discrete_entropy"),
}
"""The chosen settings that a change to another may alter, and that shape no saved array."""
_OF_OWN_REWARDS = ("reward_bounds", "hindsight", "curiosity")
_SIZES = ("rollout_steps", "minibatch_size")


class Resolution(NamedTuple, Generic[A]):
    settings: A
    """None of them is "auto"."""
    reasons: dict[str, str]
    """By setting, why a rule chose its value. A setting that got its usual value has none."""


def resolve(request: A, task: Task) -> Resolution[A]:
    """Chooses each setting that is "auto", and refuses one that can't apply to the task.

    Settings that were resolved before count as the request that they came from.
    """
    request = request_of(request)
    values = by_name(request)
    if values.get("handover_steps") not in ("auto", None) and not (
        task.source or values.get("data") or task.control.authority
    ):
        raise TenonError(
            "handover_steps can't apply without start_from, data or baseline. Leave it out."
        )
    return _applied((*FOR_THE_TASK, *FROM_OTHER_SETTINGS), request, task)


def resolve_changes(saved: Resolution[A], changes: Mapping[str, Any], task: Task) -> Resolution[A]:
    """Applies a load's changes, and chooses again only what those bear on."""
    changes = dict(changes)
    if str(changes.get("data", "")).lower() == "none":
        usual = {x.name: usual_value(x) for x, _ in declarations(saved.settings)}
        changes = {name: usual[name] for name in DATA_SETTINGS if name in usual} | changes
    settings = overridden(saved.settings, changes)
    if settings == saved.settings:
        return Resolution(settings, saved.reasons)
    free = [name for name in choices_in(settings).keys() & _FOLLOW_OTHERS if name not in changes]
    free = [name for name in free if choices_in(settings)[name].asked == "auto"]

    def again(settings: A, names: Iterable[str]) -> Resolution[A]:
        reopened: dict[str, Any] = dict.fromkeys(names, "auto")
        return _applied(FROM_OTHER_SETTINGS, replace(settings, **reopened), task)

    # What the changes don't bear on stays, though this version might choose otherwise.
    before, after = (by_name(again(each, free).settings) for each in (saved.settings, settings))
    moved, now = {name for name in free if before[name] != after[name]}, by_name(settings)
    steps, size = ((after if name in moved else now).get(name) for name in _SIZES)
    if size and steps and size > steps * task.slots:
        moved.update(name for name in _SIZES if name in free)
    settings, reasons = again(settings, moved)
    kept = {x: y for x, y in saved.reasons.items() if x in choices_in(settings) and x not in moved}
    return Resolution(settings, kept | reasons)


def _applied(rules: Iterable[Rule], request: A, task: Task) -> Resolution[A]:
    _require_own_rewards(request)
    draft = Draft(request, task)
    for case, algorithms, values in rules:
        if any(isinstance(x, algorithms) for x in (request, core(request))) and case.holds(draft):
            draft.choose(
                values.values(draft) if isinstance(values, Computed) else values, case.reason
            )
    if task.budget and group(GameGroup, draft.settings).mixed_strategy:
        raise TenonError(
            "mixed_strategy can't go with a budget, whose choices depend on each other. Leave "
            "it out, and act with deterministic=False."
        )
    usual = by_name(assuming(request))
    rest = {name: value for name, value in usual.items() if draft.is_open(name)}
    reasons = {x: y for x, y in draft.reasons.items() if draft.values[x] != usual[x]}
    return Resolution(with_choices(request, rest | draft.values), reasons)


def _require_own_rewards(request: Settings) -> None:
    if not isinstance(request, GAIL):
        return
    values = by_name(request)
    for name in (name for name in _OF_OWN_REWARDS if values.get(name) not in (None, False, "auto")):
        raise TenonError(f"{name} can't apply: GAIL makes its own rewards. Leave it out.")
    if values.get("data"):
        raise TenonError(
            "data can't apply: GAIL makes its own rewards, from demonstrations. Leave it out."
        )
