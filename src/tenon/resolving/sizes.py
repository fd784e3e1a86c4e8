"""Chooses the sizes of rollouts, minibatches and replay, and refuses those that don't fit."""

import math
from typing import Any

from tenon.distributions.action_coding import ActionCoding
from tenon.errors import TenonError
from tenon.processes import memory_limit
from tenon.replay.buffer import bytes_per_row, frames_in_a_stack, require_room
from tenon.resolving.draft import Draft
from tenon.settings.off_policy import OffPolicySettings
from tenon.settings.on_policy import APG, MinibatchSettings

_SMALL_ROLLOUT, _SMALL_MINIBATCH = 1024, 128
"""For large images, and for PPO on a low-dimensional task."""
_LARGE_ROLLOUT, _ROLLOUT_ON_A_BOARD = 4096, 1536
_SEQUENCES_IN_A_MINIBATCH = 8
_MOST_BUFFER_ROWS = 1_000_000
_MOST_BUFFER_BYTES = 2**32


def for_a_small_task(draft: Draft) -> dict[str, Any]:
    steps = math.ceil(_SMALL_ROLLOUT / draft.task.slots)
    # A size that the user gave may need the usual value of the other.
    are_open = draft.is_open("rollout_steps") and draft.is_open("minibatch_size")
    if not are_open or steps < draft.settings.least_rollout_steps:
        return {}
    return {"rollout_steps": steps, "minibatch_size": _SMALL_MINIBATCH}


def for_tracking(draft: Draft) -> dict[str, Any]:
    """Setpoints change seldom, so a short rollout's gradient is mostly noise."""
    sizes = _rollouts(draft, _LARGE_ROLLOUT, 256)
    return sizes and sizes | {"epochs": 5}


def for_self_play(draft: Draft) -> dict[str, Any]:
    return {} if draft.interface.has_screen else _rollouts(draft, _LARGE_ROLLOUT, 512)


def for_a_board(draft: Draft) -> dict[str, Any]:
    return _rollouts(draft, _ROLLOUT_ON_A_BOARD, 256)


def for_items(draft: Draft) -> dict[str, Any]:
    return {"minibatch_size": 256} if draft.is_open("rollout_steps") else {}


def _rollouts(draft: Draft, rows: int, minibatch_size: int) -> dict[str, Any]:
    if not (draft.is_open("rollout_steps") and draft.is_open("minibatch_size")):
        return {}
    steps = max(math.ceil(rows / draft.task.slots), draft.settings.least_rollout_steps)
    return {"rollout_steps": steps, "minibatch_size": minibatch_size}


def on_policy(draft: Draft) -> dict[str, Any]:
    settings, slots = draft.settings, draft.task.slots
    size = settings.minibatch_size if isinstance(settings, MinibatchSettings) else "auto"
    is_small = draft.interface.has_screen and (isinstance(size, str) or size <= _SMALL_ROLLOUT)
    if (steps := settings.rollout_steps) == "auto":
        usual = min(settings.default_rollout, _SMALL_ROLLOUT if is_small else math.inf)
        steps = max(math.ceil(usual / slots), settings.least_rollout_steps)
        # APG's rollout is its horizon, which doesn't depend on the number of environments.
        steps = settings.least_rollout_steps if isinstance(settings, APG) else steps
    if not isinstance(settings, MinibatchSettings):
        return {"rollout_steps": steps}
    length = min(settings.span.length, steps) if settings.minibatches_train_the_policy else 1
    if isinstance(size, str):
        usual = _SMALL_MINIBATCH if is_small else settings.default_minibatch
        # Many environments make the minibatches larger, and not more.
        usual *= math.ceil(slots * settings.least_rollout_steps / settings.default_rollout)
        size = min(max(usual, _SEQUENCES_IN_A_MINIBATCH * length), steps * slots)
    settings.require_a_sequence_in("minibatch_size", size, length)
    if size > steps * slots:
        raise TenonError(
            f"minibatch_size={size} is more than a rollout holds: {steps} steps in each of "
            f"{slots} environments. Lower it, or raise rollout_steps."
        )
    return {"rollout_steps": steps, "minibatch_size": size}


def replay(draft: Draft) -> dict[str, Any]:
    settings, interface, slots = draft.settings, draft.interface, draft.task.slots
    if settings.data is not None:
        _require_room_for_data(settings)
    frames = frames_in_a_stack(interface) if settings.stacked_frames else 1
    row = bytes_per_row(interface, frames) + 8 * settings.prioritized
    steps, size = settings.rollout_steps, settings.buffer_size
    steps = math.ceil(settings.default_rollout / slots) if steps == "auto" else steps
    size = min(_MOST_BUFFER_ROWS, _MOST_BUFFER_BYTES // row) if size == "auto" else size
    require_room(size, steps, slots, frames)
    if size * row > (memory := memory_limit()):
        raise TenonError(
            f"A replay buffer of {size:,} observations needs {size * row / 1e9:,.1f} GB, and "
            f"this process may use {memory / 1e9:,.1f} GB. Lower buffer_size."
        )
    return {"rollout_steps": steps, "buffer_size": size}


def samples_actions(draft: Draft) -> bool:
    """Says whether an update samples actions, which teaches less than an exact expectation does."""
    actions = draft.interface.actions
    return (actions.has_continuous or actions.has_ordinal) and not draft.settings.acts_on_values


def suits_atoms(draft: Draft) -> bool:
    """Says whether the critics can afford atoms, of which each of their outputs needs its own."""
    are_few = ActionCoding.of(draft.interface.actions).output_size <= 8
    return samples_actions(draft) and are_few and draft.settings.normalize_rewards


def _require_room_for_data(settings: OffPolicySettings) -> None:
    size = settings.span.count_for(settings.batch_size)
    if not 0 < round(settings.data_share * size) < size:
        raise TenonError(
            f"A data_share of {settings.data_share:g} leaves one of data and replay no part of a "
            f"batch of {settings.batch_size} steps. Raise batch_size."
        )
    for key in settings.info_keys:
        raise TenonError(f"data has no info[{key!r}], which the algorithm needs. Leave data out.")
