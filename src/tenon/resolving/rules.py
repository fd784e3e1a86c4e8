"""Every default that depends on the task, in one table. The first rule to give a setting wins.

`python -m tests.resolving.test_requests` writes the table in docs/defaults.md from it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tenon.algorithms.gail import has_several_choices
from tenon.distributions.heads import resolve_distribution
from tenon.errors import TenonError
from tenon.resolving import caution, inheriting, sizes
from tenon.resolving.draft import Draft
from tenon.settings.algorithm import PolicySettings, RLSettings, StochasticSettings
from tenon.settings.declaring import OwnAlgorithm, where_it_applies
from tenon.settings.exploration import WHEN_NEEDED
from tenon.settings.imitation import BC, GAIL
from tenon.settings.off_policy import (
    DQN,
    SAC,
    TD3,
    USUAL_NOISE,
    ActorCriticSettings,
    OffPolicySettings,
)
from tenon.settings.offline import IQL
from tenon.settings.on_policy import APG, PPO, MinibatchSettings, OnPolicySettings
from tenon.settings.schedules import Linear
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Image

_MOST_ENTROPY = 0.68
"""That of the widest squashed Gaussian, which is a little under the uniform distribution's."""
_LARGEST_BOARD = 19


class Case(NamedTuple):
    reason: str
    """It follows "because" in a run's summary, and "when" in the docs."""
    holds: Callable[[Draft], Any] = lambda draft: True


class Computed(NamedTuple):
    description: str
    values: Callable[[Draft], Mapping[str, Any]]


class Rule(NamedTuple):
    case: Case
    algorithms: type | tuple[type, ...]
    """It also applies to such an algorithm as GAIL's learner."""
    values: Mapping[str, Any] | Computed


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


def _controls_from_its_state(draft: Draft) -> bool:
    """Says whether a plain task has continuous actions, and nothing hints at a hidden state."""
    task, stacks = draft.task, STACKS.holds(draft)
    is_a_plant = task.control or task.model or not task.has_a_simulator
    return _is_plain(draft) and not (stacks or is_a_plant or draft.interface.actions.has_discrete)


def _may_search(draft: Draft) -> bool:
    """Says whether seeking out new states is harmless, and the only way to find a sparse reward."""
    settings, task = draft.settings, draft.task
    is_a_plant = task.control or task.model or settings.limits or not task.has_a_simulator
    is_guided = task.source or isinstance(draft.request, GAIL | APG)
    if isinstance(settings, OffPolicySettings):
        is_guided = is_guided or settings.data or settings.hindsight
    return not (is_a_plant or is_guided or task.is_a_game)


def _sees_planes(draft: Draft) -> bool:
    return any(len(x.shape) == 3 and not x.has_items for x in draft.interface.observations.leaves)


def _is_on_a_large_board(draft: Draft) -> bool:
    sides = [max(x.height, x.width) for x in draft.interface.leaves if isinstance(x, Image)]
    return draft.task.in_self_play and 0 < max(sides, default=0) <= _LARGEST_BOARD


def _inputs(interface: Interface) -> int:
    return interface.frames * sum(leaf.size for leaf in interface.observations.leaves)


def _for_actions(trait: str, what: str, **values: Any) -> Computed:
    """Gives the settings their values if the actions have the trait, and otherwise None."""

    def resolved(draft: Draft) -> dict[str, Any]:
        applies = getattr(draft.interface.actions, trait)
        return {x: where_it_applies(draft.settings, x, y, applies, what) for x, y in values.items()}

    listed = ", ".join(f"`{name}={value}`" for name, value in values.items())
    return Computed(f"{listed}, for {what}", resolved)


def _require_reachable_entropy(draft: Draft) -> None:
    """Refuses a target that the temperature would chase for ever."""
    target, actions = draft.settings.continuous_entropy, draft.interface.actions
    if target in ("auto", None) or actions.has_unbounded or not actions.has_bounded:
        return
    highest = max(target.start, target.end) if isinstance(target, Linear) else target
    if highest >= _MOST_ENTROPY and draft.settings.distribution in ("squashed", "beta"):
        raise TenonError(
            f"continuous_entropy={target} is out of reach, since even random actions between "
            "their bounds have only 0.69. Lower it: the usual target is -0.5."
        )


def _entropy_targets(draft: Draft) -> dict[str, Any]:
    actions, settings = draft.interface.actions, draft.settings
    _require_reachable_entropy(draft)
    # The usual target would keep it from matching an expert that never wavers.
    discrete = 0.1 if isinstance(draft.request, GAIL) else 0.4
    kinds = {
        "continuous": (-0.5, actions.has_continuous),
        "discrete": (discrete, actions.has_discrete),
    }
    return {
        f"{kind}_entropy": where_it_applies(
            settings,
            f"{kind}_entropy",
            value,
            present and settings.tune_temperature,
            f"{kind} actions and tune_temperature",
        )
        for kind, (value, present) in kinds.items()
    }


def _frames(draft: Draft) -> dict[str, Any]:
    return {"frame_stack": draft.task.model.frames} if draft.task.model else {}


def _by_the_spaces(draft: Draft) -> dict[str, Any]:
    if draft.settings.ordinal is True and draft.interface.decisions["ordinal"] is None:
        raise TenonError("ordinal can't apply without an integer Box action. Leave it out.")
    return draft.interface.decisions


def _distribution(draft: Draft) -> dict[str, Any]:
    given, usual = draft.settings.distribution, draft.settings.default_distribution
    return {"distribution": resolve_distribution(given, draft.interface.actions, usual)}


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
PLAYS_A_BOARD = Case(BOARD.reason, lambda x: BOARD.holds(x) and SELF_PLAY.holds(x))
SEES_PLANES = Case(
    "it plays itself, and observes planes of a board",
    lambda x: SELF_PLAY.holds(x) and _sees_planes(x),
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

FOR_THE_TASK = (
    Rule(
        STARTS,
        PolicySettings,
        Computed("That agent's memory, frames, own parts and sizes of inputs", inheriting.inputs),
    ),
    Rule(
        HIDES_ITS_STATE,
        RLSettings,
        Computed("A `frame_stack` of up to 8", _frames),
    ),
    # A plant is smooth and slow, so a long horizon does no harm, and spans its dead time. Its
    # logged starts and its own noise explore enough.
    Rule(IN_A_MODEL, APG, {"rollout_steps": 64, "entropy_bonus": None}),
    Rule(
        LINEAR_LOG,
        (BC, IQL, SAC, TD3),
        Computed("A [linear prior](logs.md#a-narrow-log)", caution.linear_prior),
    ),
    Rule(
        NARROW_LOG,
        (IQL, SAC, TD3),
        Computed(
            "A [lower `leeway` or `inverse_temperature`](logs.md#a-narrow-log)",
            caution.for_a_narrow_log,
        ),
    ),
    Rule(
        CLONES,
        OffPolicySettings,
        Computed(
            "`handover_steps` from 500 to 10,000, less for a log that is nearer to random play",
            caution.handover_from_a_clone,
        ),
    ),
    Rule(
        HAS_BOTH,
        OffPolicySettings,
        {"pretrain_updates": 2000, "warmup_steps": 0, "handover_steps": caution.HANDOVER_WITH_DATA},
    ),
    Rule(CORRECTS, RLSettings, {"handover_steps": 10_000}),
    # One small move or correction shows in the reward only slowly.
    Rule(CORRECTS, OffPolicySettings, {"n_step": 10, "updates_per_step": 0.5}),
    Rule(CONTROLS, DQN, {"epsilon": 0.05}),
    Rule(HAS_A_POLICY, RLSettings, {"handover_steps": 20_000}),
    # With a delayed actor, a good policy's score dips as the handover ends.
    Rule(HAS_A_POLICY, SAC, {"policy_delay": 1}),
    # At the usual rate, the values' noise now and then overturns a good policy's choices.
    Rule(HAS_A_POLICY, DQN, {"epsilon": 0.05, "learning_rate": Linear(2.5e-4, 5e-5)}),
    Rule(
        STARTS,
        PolicySettings,
        Computed("That agent's layers, normalization and distribution", inheriting.network),
    ),
    # These critics take the action beside the features, and need a layer to join them.
    Rule(OWN_TORSO, (ActorCriticSettings, IQL), {"hidden": (256,)}),
    Rule(OWN_TORSO, PolicySettings, {"hidden": ()}),
    Rule(ENCODES_IT, (ActorCriticSettings, IQL), {"hidden": (256,)}),
    Rule(ENCODES_IT, PolicySettings, {"hidden": ()}),
    Rule(CENTRES_IT, PolicySettings, {"subtract_background": True}),
    Rule(LARGE_IMAGE, PolicySettings, {"activation": "relu"}),
    Rule(LARGE_IMAGE, MinibatchSettings, {"epochs": 3}),
    Rule(LARGE_IMAGE, PPO, {"learning_rate": Linear(5e-4, 5e-5), "entropy_bonus": 0.01}),
    Rule(
        LARGE_IMAGE,
        OffPolicySettings,
        {"learning_rate": Linear(2.5e-4, 5e-5), "batch_size": 32, "warmup_steps": 5000},
    ),
    Rule(LARGE_IMAGE, DQN, {"epsilon": Linear(1.0, 0.02, 100_000)}),
    Rule(LARGE_IMAGE, IQL, {"batch_size": 32}),
    # These layers run once for each item, and follow those of the items' encoder.
    Rule(HAS_ITEMS, PolicySettings, {"hidden": (64,), "activation": "relu"}),
    Rule(HAS_ITEMS, (SAC, TD3), {"value_atoms": None}),
    Rule(HAS_ITEMS, PPO, {"learning_rate": Linear(1e-3, 1e-4), "epochs": 4, "max_kl": 0.05}),
    Rule(HAS_ITEMS, PPO, Computed("`minibatch_size=256`", sizes.for_items)),
    Rule(STACKS, OffPolicySettings, {"stacked_frames": True}),
    Rule(BOARD, PolicySettings, {"network": "board"}),
    # A board usually hides nothing, so the best play isn't mixed, and a strong pull only slows it.
    Rule(PLAYS_A_BOARD, PPO, {"magnet": 0.1, "entropy_bonus": Linear(0.1, 0.02)}),
    Rule(SEES_PLANES, PPO, {"least_chance": 0.5}),
    # Once the policy is sure of its moves, its own copies all play the same few lines. Its odds
    # settle only if the last steps are small and their gradients have little noise.
    Rule(
        SELF_PLAY,
        PPO,
        {
            "entropy_bonus": Linear(0.2, 0.02),
            "magnet": 1.0,
            "mixed_strategy": True,
            "learning_rate": Linear(1e-3, 1e-5),
            "max_grad_norm": 10.0,
            "hidden": (128, 128),
            "activation": "relu",
            "actor_layer_norm": True,
            "epochs": 4,
        },
    ),
    Rule(
        SELF_PLAY,
        PPO,
        Computed("Rollouts of 4,096 moves in all, and `minibatch_size=512`", sizes.for_self_play),
    ),
    # The later steps of a return would be the logged controller's, and value that one.
    Rule(OFFLINE, TD3, {"cloning_weight": 0.03, "n_step": 1, "batch_size": 256}),
    Rule(
        TRACKS,
        PPO,
        Computed(
            "Rollouts of 4,096 steps in all, `minibatch_size=256` and `epochs=5`",
            sizes.for_tracking,
        ),
    ),
    # Normalized layers and the KL limit are what let it take the larger steps.
    Rule(
        LOW_DIMENSIONAL,
        PPO,
        {
            "learning_rate": Linear(1e-3, 1e-4),
            "max_grad_norm": 10.0,
            "activation": "relu",
            "actor_layer_norm": True,
            "max_kl": 0.05,
        },
    ),
    Rule(
        LOW_DIMENSIONAL,
        PPO,
        Computed(
            "Rollouts of 1,024 steps in all, and `minibatch_size=128`", sizes.for_a_small_task
        ),
    ),
    Rule(
        FROM_ITS_STATE,
        SAC,
        {"prediction_weight": 0.2, "average_critics": True, "correct_returns": True},
    ),
    # The bonus can only reward an action that has been tried, so random ones must go on.
    Rule(CURIOUS, DQN, {"epsilon": Linear(0.3, 0.02)}),
    Rule(MAY_SEARCH, RLSettings, {"curiosity": WHEN_NEEDED}),
    Rule(FEW_INPUTS, (SAC, TD3), {"hidden": (128, 128)}),
    Rule(IMITATES_CHOICES, OnPolicySettings, {"entropy_bonus": 0.2}),
    Rule(
        SPACES,
        PolicySettings,
        Computed(
            "`network`, `picture_layout`, `ordinal` and [maximum sizes](spaces.md)",
            _by_the_spaces,
        ),
    ),
)

FROM_OTHER_SETTINGS = (
    Rule(
        COPIES,
        OnPolicySettings,
        Computed(
            "`rollout_steps` and `minibatch_size`, as for [each algorithm](on-policy.md)",
            sizes.on_policy,
        ),
    ),
    Rule(
        COPIES,
        OffPolicySettings,
        Computed(
            "`rollout_steps`, and a `buffer_size` of a million observations or 4 GiB", sizes.replay
        ),
    ),
    Rule(MOVES_FAR, PPO, {"max_kl": 0.05}),
    Rule(SAMPLES, ActorCriticSettings, {"updates_per_step": 1.0}),
    Rule(SUITS_ATOMS, (SAC, TD3), {"value_atoms": 64}),
    # The later steps of a return were taken toward another goal.
    Rule(HINDSIGHT, OffPolicySettings, {"n_step": 1}),
    Rule(COPIES_TARGET, OffPolicySettings, {"tau": 1.0}),
    Rule(IMITATES_CHOICES, GAIL, {"gradient_penalty": 0.1}),
    Rule(
        SPACES,
        StochasticSettings,
        Computed("The [`distribution`](spaces.md#distributions)", _distribution),
    ),
    Rule(
        SPACES,
        SAC,
        Computed(
            "`continuous_entropy=-0.5`, and `discrete_entropy=0.4`, or 0.1 under GAIL",
            _entropy_targets,
        ),
    ),
    Rule(
        SPACES,
        TD3,
        _for_actions(
            "has_continuous",
            "continuous actions",
            exploration_noise=USUAL_NOISE,
            target_noise=0.2,
            target_noise_clip=0.5,
        ),
    ),
    Rule(SPACES, DQN, _for_actions("has_continuous", "continuous actions", bins=11)),
    Rule(SPACES, DQN, _for_actions("has_unbounded", "unbounded actions", unbounded_range=3.0)),
)
"""These rules are applied again when a load changes a setting."""
