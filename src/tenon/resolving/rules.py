"""Every default that depends on the task, in one table. The first rule to give a setting wins.

`python -m tests.resolving.test_requests` writes the table in docs/defaults.md from it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tenon.distributions.heads import resolve_distribution
from tenon.errors import TenonError
from tenon.resolving import cases, caution, inheriting, sizes
from tenon.resolving.draft import Draft
from tenon.settings.algorithm import PolicySettings, RLSettings, StochasticSettings
from tenon.settings.declaring import where_it_applies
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

_MOST_ENTROPY = 0.68
"""That of the widest squashed Gaussian, which is a little under the uniform distribution's."""


class Computed(NamedTuple):
    description: str
    values: Callable[[Draft], Mapping[str, Any]]


class Rule(NamedTuple):
    case: cases.Case
    algorithms: type | tuple[type, ...]
    """It also applies to such an algorithm as GAIL's learner."""
    values: Mapping[str, Any] | Computed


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


FOR_THE_TASK = (
    Rule(
        cases.STARTS,
        PolicySettings,
        Computed("That agent's memory, frames, own parts and sizes of inputs", inheriting.inputs),
    ),
    Rule(
        cases.HIDES_ITS_STATE,
        RLSettings,
        Computed("A `frame_stack` of up to 8", _frames),
    ),
    # A plant is smooth and slow, so a long horizon does no harm, and spans its dead time. Its
    # logged starts and its own noise explore enough.
    Rule(cases.IN_A_MODEL, APG, {"rollout_steps": 64, "entropy_bonus": None}),
    Rule(
        cases.LINEAR_LOG,
        (BC, IQL, SAC, TD3),
        Computed("A [linear prior](logs.md#a-narrow-log)", caution.linear_prior),
    ),
    Rule(
        cases.NARROW_LOG,
        (IQL, SAC, TD3),
        Computed(
            "A [lower `leeway` or `inverse_temperature`](logs.md#a-narrow-log)",
            caution.for_a_narrow_log,
        ),
    ),
    Rule(
        cases.CLONES,
        OffPolicySettings,
        Computed(
            "`handover_steps` from 500 to 10,000, less for a log that is nearer to random play",
            caution.handover_from_a_clone,
        ),
    ),
    Rule(
        cases.HAS_BOTH,
        OffPolicySettings,
        {"pretrain_updates": 2000, "warmup_steps": 0, "handover_steps": caution.HANDOVER_WITH_DATA},
    ),
    Rule(cases.CORRECTS, RLSettings, {"handover_steps": 10_000}),
    # One small move or correction shows in the reward only slowly.
    Rule(cases.CORRECTS, OffPolicySettings, {"n_step": 10, "updates_per_step": 0.5}),
    Rule(cases.CONTROLS, DQN, {"epsilon": 0.05}),
    Rule(cases.HAS_A_POLICY, RLSettings, {"handover_steps": 20_000}),
    # With a delayed actor, a good policy's score dips as the handover ends.
    Rule(cases.HAS_A_POLICY, SAC, {"policy_delay": 1}),
    # At the usual rate, the values' noise now and then overturns a good policy's choices.
    Rule(cases.HAS_A_POLICY, DQN, {"epsilon": 0.05, "learning_rate": Linear(2.5e-4, 5e-5)}),
    Rule(
        cases.STARTS,
        PolicySettings,
        Computed("That agent's layers, normalization and distribution", inheriting.network),
    ),
    # These critics take the action beside the features, and need a layer to join them.
    Rule(cases.OWN_TORSO, (ActorCriticSettings, IQL), {"hidden": (256,)}),
    Rule(cases.OWN_TORSO, PolicySettings, {"hidden": ()}),
    Rule(cases.ENCODES_IT, (ActorCriticSettings, IQL), {"hidden": (256,)}),
    Rule(cases.ENCODES_IT, PolicySettings, {"hidden": ()}),
    Rule(cases.CENTRES_IT, PolicySettings, {"subtract_background": True}),
    Rule(cases.LARGE_IMAGE, PolicySettings, {"activation": "relu"}),
    Rule(cases.LARGE_IMAGE, MinibatchSettings, {"epochs": 3}),
    Rule(cases.LARGE_IMAGE, PPO, {"learning_rate": Linear(5e-4, 5e-5), "entropy_bonus": 0.01}),
    Rule(
        cases.LARGE_IMAGE,
        OffPolicySettings,
        {"learning_rate": Linear(2.5e-4, 5e-5), "batch_size": 32, "warmup_steps": 5000},
    ),
    Rule(cases.LARGE_IMAGE, DQN, {"epsilon": Linear(1.0, 0.02, 100_000)}),
    Rule(cases.LARGE_IMAGE, IQL, {"batch_size": 32}),
    # These layers run once for each item, and follow those of the items' encoder.
    Rule(cases.HAS_ITEMS, PolicySettings, {"hidden": (64,), "activation": "relu"}),
    Rule(cases.HAS_ITEMS, (SAC, TD3), {"value_atoms": None}),
    Rule(cases.HAS_ITEMS, PPO, {"learning_rate": Linear(1e-3, 1e-4), "epochs": 4, "max_kl": 0.05}),
    Rule(cases.STACKS, OffPolicySettings, {"stacked_frames": True}),
    Rule(cases.BOARD, PolicySettings, {"network": "board"}),
    # A board usually hides nothing, so the best play isn't mixed. A strong pull then only slows it,
    # and there are no odds that need small steps to settle.
    Rule(
        cases.PLAYS_A_BOARD,
        PPO,
        {
            "magnet": 0.02,
            "entropy_bonus": Linear(0.05, 0.02),
            "learning_rate": Linear(2e-3, 2e-4),
            "epochs": 3,
        },
    ),
    Rule(
        cases.PLAYS_A_BOARD,
        PPO,
        Computed("Rollouts of 1,536 moves in all, and `minibatch_size=256`", sizes.for_a_board),
    ),
    # In a position that training seldom meets, a blunder can be nearly as likely as the best move.
    Rule(cases.SEES_PLANES, PPO, {"least_chance": 0.9}),
    # Once the policy is sure of its moves, its own copies all play the same few lines. Its odds
    # settle only if the last steps are small and their gradients have little noise.
    Rule(
        cases.SELF_PLAY,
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
        cases.SELF_PLAY,
        PPO,
        Computed("Rollouts of 4,096 moves in all, and `minibatch_size=512`", sizes.for_self_play),
    ),
    Rule(cases.HAS_ITEMS, PPO, Computed("`minibatch_size=256`", sizes.for_items)),
    # The later steps of a return would be the logged controller's, and value that one.
    Rule(cases.OFFLINE, TD3, {"cloning_weight": 0.03, "n_step": 1, "batch_size": 256}),
    Rule(
        cases.TRACKS,
        PPO,
        Computed(
            "Rollouts of 4,096 steps in all, `minibatch_size=256` and `epochs=5`",
            sizes.for_tracking,
        ),
    ),
    # Normalized layers and the KL limit are what let it take the larger steps.
    Rule(
        cases.LOW_DIMENSIONAL,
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
        cases.LOW_DIMENSIONAL,
        PPO,
        Computed(
            "Rollouts of 1,024 steps in all, and `minibatch_size=128`", sizes.for_a_small_task
        ),
    ),
    Rule(
        cases.FROM_ITS_STATE,
        SAC,
        {"prediction_weight": 0.2, "average_critics": True, "correct_returns": True},
    ),
    # The bonus can only reward an action that has been tried, so random ones must go on.
    Rule(cases.CURIOUS, DQN, {"epsilon": Linear(0.3, 0.02)}),
    Rule(cases.MAY_SEARCH, RLSettings, {"curiosity": WHEN_NEEDED}),
    Rule(cases.FEW_INPUTS, (SAC, TD3), {"hidden": (128, 128)}),
    Rule(cases.IMITATES_CHOICES, OnPolicySettings, {"entropy_bonus": 0.2}),
    Rule(
        cases.SPACES,
        PolicySettings,
        Computed(
            "`network`, `picture_layout`, `ordinal` and [maximum sizes](spaces.md)",
            _by_the_spaces,
        ),
    ),
)

FROM_OTHER_SETTINGS = (
    Rule(
        cases.COPIES,
        OnPolicySettings,
        Computed(
            "`rollout_steps` and `minibatch_size`, as for [each algorithm](on-policy.md)",
            sizes.on_policy,
        ),
    ),
    Rule(
        cases.COPIES,
        OffPolicySettings,
        Computed(
            "`rollout_steps`, and a `buffer_size` of a million observations or 4 GiB", sizes.replay
        ),
    ),
    Rule(cases.MOVES_FAR, PPO, {"max_kl": 0.05}),
    Rule(cases.SAMPLES, ActorCriticSettings, {"updates_per_step": 1.0}),
    Rule(cases.SUITS_ATOMS, (SAC, TD3), {"value_atoms": 64}),
    # The later steps of a return were taken toward another goal.
    Rule(cases.HINDSIGHT, OffPolicySettings, {"n_step": 1}),
    Rule(cases.COPIES_TARGET, OffPolicySettings, {"tau": 1.0}),
    Rule(cases.IMITATES_CHOICES, GAIL, {"gradient_penalty": 0.1}),
    Rule(
        cases.SPACES,
        StochasticSettings,
        Computed("The [`distribution`](spaces.md#distributions)", _distribution),
    ),
    Rule(
        cases.SPACES,
        SAC,
        Computed(
            "`continuous_entropy=-0.5`, and `discrete_entropy=0.4`, or 0.1 under GAIL",
            _entropy_targets,
        ),
    ),
    Rule(
        cases.SPACES,
        TD3,
        _for_actions(
            "has_continuous",
            "continuous actions",
            exploration_noise=USUAL_NOISE,
            target_noise=0.2,
            target_noise_clip=0.5,
        ),
    ),
    Rule(cases.SPACES, DQN, _for_actions("has_continuous", "continuous actions", bins=11)),
    Rule(
        cases.SPACES, DQN, _for_actions("has_unbounded", "unbounded actions", unbounded_range=3.0)
    ),
)
"""These rules are applied again when a load changes a setting."""
