"""The kinds of task that the rules for defaults tell apart."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tenon.algorithms.gail import has_several_choices
from tenon.resolving import caution, sizes
from tenon.resolving.draft import Draft, Task
from tenon.settings.declaring import OwnAlgorithm
from tenon.settings.imitation import GAIL
from tenon.settings.off_policy import OffPolicySettings
from tenon.settings.on_policy import APG, PPO
from tenon.settings.schedules import Linear
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Image

_LARGEST_BOARD = 19


class Case(NamedTuple):
    reason: str
    """It follows "because" in a run's summary, and "when" in the docs."""
    holds: Callable[[Draft], Any] = lambda draft: True


def _is_plain(draft: Draft) -> bool:
    """Says whether one agent learns from scratch, from its rewards alone, with dense layers."""
    settings, interface, task = draft.settings, draft.interface, draft.task
    is_alone = not (task.is_a_game or task.source or isinstance(settings, OwnAlgorithm))
    has_only_dense_layers = not (
        settings.memory
        or settings.encoder
        or settings.torso
        or interface.has_varying_leaves
        or interface.items
        or any(isinstance(leaf, Image) for leaf in interface.leaves)
    )
    # Each of these adds to what the networks have to learn.
    learns_more = bool(isinstance(draft.request, GAIL) or settings.limits or task.budget)
    learns_more |= isinstance(settings, OffPolicySettings) and bool(
        settings.data or settings.hindsight
    )
    return is_alone and has_only_dense_layers and not learns_more


def _is_low_dimensional(draft: Draft) -> bool:
    return _is_plain(draft) and draft.interface.actions.continuous_count <= 8


def _is_a_plant(task: Task) -> bool:
    return bool(task.control or task.model or not task.has_a_simulator)


def _controls_from_its_state(draft: Draft) -> bool:
    """Says whether a plain task has continuous actions, and nothing hints at a hidden state."""
    hides_state = STACKS.holds(draft) or _is_a_plant(draft.task)
    return _is_plain(draft) and not (hides_state or draft.interface.actions.has_discrete)


def _may_search(draft: Draft) -> bool:
    """Says whether seeking out new states is harmless, and the only way to find a sparse reward."""
    settings, task = draft.settings, draft.task
    is_guided = task.source or settings.addition or isinstance(draft.request, GAIL | APG)
    if isinstance(settings, OffPolicySettings):
        is_guided = is_guided or settings.data or settings.hindsight
    return not (_is_a_plant(task) or settings.limits or is_guided or task.is_a_game)


def _sees_planes(draft: Draft) -> bool:
    return any(len(x.shape) == 3 and not x.has_items for x in draft.interface.observations.leaves)


def _is_on_a_large_board(draft: Draft) -> bool:
    sides = [max(x.height, x.width) for x in draft.interface.leaves if isinstance(x, Image)]
    return draft.task.in_self_play and 0 < max(sides, default=0) <= _LARGEST_BOARD


def _inputs(interface: Interface) -> int:
    return interface.frames * sum(leaf.size for leaf in interface.observations.leaves)


STARTS = Case("it starts from another agent", lambda x: x.task.source)
LINEAR_LOG = Case("a linear rule explains the log")
NARROW_LOG = Case("the logged actions varied little")
CLONES = Case("it begins as a clone of its data", caution.begins_as_a_clone)
CORRECTS = Case("it corrects a baseline", lambda x: x.task.control.authority)
CONTROLS = Case("it has `max_change`, `baseline` or `setpoints`", lambda x: x.task.control)
TRACKS = Case(
    "it has `setpoints` and a simulator",
    lambda x: x.task.control.setpoints and x.task.has_a_simulator,
)
HAS_A_POLICY = Case("it begins with a policy", lambda x: STARTS.holds(x) or CLONES.holds(x))
HAS_BOTH = Case(
    "it begins with a policy and data",
    lambda x: HAS_A_POLICY.holds(x) and x.settings.data is not None,
)
IN_A_MODEL = Case("it trains in a fitted model", lambda x: x.task.model)
HIDES_ITS_STATE = Case(
    "one observation doesn't show the model's state",
    lambda x: (
        x.task.model
        and x.task.model.frames > 1
        and not (x.task.control.setpoints or x.settings.memory or x.task.source)
    ),
)
HAS_ITEMS = Case("it has `items`", lambda x: x.settings.items)
OWN_TORSO = Case("it has a torso of your own", lambda x: x.settings.torso)
LARGE_IMAGE = Case("it observes a large image", lambda x: x.interface.has_screen)
# Tenon's own encoder ends in a wide layer, which the user's may not.
ENCODES_IT = Case(
    "Tenon's encoder reads a large image",
    lambda x: x.interface.has_screen and not x.settings.encoder,
)
CENTRES_IT = Case(
    "it normalizes a large image",
    lambda x: x.interface.has_screen and x.settings.normalize_observations,
)
STACKS = Case(
    "it observes stacked frames", lambda x: x.task.stacks_frames or x.settings.frame_stack
)
# A bonus for entropy that suits choices would widen a Gaussian without end.
SELF_PLAY = Case(
    "it plays itself with discrete actions",
    lambda x: (
        x.task.in_self_play
        and type(x.request) is PPO
        and not (x.interface.actions.continuous_count or x.task.budget)
    ),
)
BOARD = Case("it plays itself on a grid of 5 to 19 cells a side", _is_on_a_large_board)
# Players who move at once can't see each other's move, so their best play is mixed on any board.
PLAYS_A_BOARD = Case(
    "it plays itself in turns on a grid of 5 to 19 cells a side",
    lambda x: x.task.takes_turns and BOARD.holds(x) and SELF_PLAY.holds(x),
)
SEES_PLANES = Case(
    "it plays itself in turns, and observes planes of a board",
    lambda x: x.task.takes_turns and SELF_PLAY.holds(x) and _sees_planes(x),
)
OFFLINE = Case(
    "it has data and no simulator",
    lambda x: x.settings.data is not None and not x.task.has_a_simulator,
)
LOW_DIMENSIONAL = Case("the task is low-dimensional", _is_low_dimensional)
FEW_INPUTS = Case(
    "the task is low-dimensional, with at most 8 inputs",
    lambda x: _is_low_dimensional(x) and _inputs(x.interface) <= 8,
)
FROM_ITS_STATE = Case("it learns continuous control in a plain simulator", _controls_from_its_state)
CURIOUS = Case("you set `curiosity`", lambda x: isinstance(x.settings.curiosity, Linear))
MAY_SEARCH = Case("it learns from scratch in a simulator, alone and without limits", _may_search)
IMITATES_CHOICES = Case(
    "GAIL imitates several choices at once",
    lambda x: isinstance(x.request, GAIL) and has_several_choices(x.interface),
)
# A deep policy that is nearly certain can lose all that it has learnt in a few steps of Adam. An
# update's KL is a sum over the action's elements, and each one's share grows as its spread narrows.
MOVES_FAR = Case(
    "it has a memory, inputs of varying size, or over 8 continuous actions",
    lambda x: (
        x.interface.memory_width
        or x.interface.has_varying_leaves
        or x.interface.actions.continuous_count > 8
    ),
)
SAMPLES = Case("its updates sample actions", sizes.samples_actions)
SUITS_ATOMS = Case("its critics have few outputs and normalized rewards", sizes.suits_atoms)
HINDSIGHT = Case("it uses hindsight", lambda x: x.settings.hindsight)
COPIES_TARGET = Case("`target_interval` is over 1", lambda x: x.settings.target_interval > 1)
SPACES = Case("of its spaces")
COPIES = Case("of the number of environments")
