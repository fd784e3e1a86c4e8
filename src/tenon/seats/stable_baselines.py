"""Reads the dense networks of a Stable-Baselines3 model that the user has loaded.

It only looks at the model's attributes, so it imports neither that package nor PyTorch.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tenon.errors import TenonError

Layers = list[tuple[np.ndarray, np.ndarray]]
"""Each layer's weights `[input, output]` and biases."""

_ALGORITHMS = {
    **{name: name.lower() for name in ("PPO", "A2C", "TRPO", "SAC", "TD3", "DQN")},
    "MaskablePPO": "ppo",
}
_ACTIVATIONS = {
    "Tanh": "tanh",
    "ReLU": "relu",
    "ELU": "elu",
    "LeakyReLU": "leaky_relu",
    "SiLU": "silu",
}


class Network(NamedTuple):
    """A model's policy and critics, in that library's own units."""

    algorithm: str
    activation: str
    policy: Layers
    critics: list[Layers]
    log_std: np.ndarray | None = None
    """The log standard deviation of continuous actions, if it is the same in every state."""
    log_std_layer: Layers | None = None
    temperature: float | None = None


def is_a_model(given: Any) -> bool:
    return _descends(given, "stable_baselines3", "BaseAlgorithm")


def is_a_torch_module(given: Any) -> bool:
    return _descends(given, "torch", "Module")


def needs_cloning(reason: str) -> TenonError:
    return TenonError(
        f"start_from can't carry this model over, since {reason}. Clone it instead: record its "
        "actions, train BC on those, and start from that agent. The code is in "
        "docs/from-stable-baselines3.md, and comes to "
        "Agent(env, BC(Agent(env, rule).record(100))).learn(1e6), where rule calls its predict."
    )


def network_of(model: Any) -> Network:
    names = (kind.__name__ for kind in type(model).__mro__)
    if not (algorithm := next(filter(None, map(_ALGORITHMS.get, names)), None)):
        raise needs_cloning(f"Tenon has no {type(model).__name__}")
    if getattr(model, "use_sde", False):
        raise needs_cloning("it has use_sde, whose spread is no layer's output")
    policy = model.policy
    kind = getattr(policy.activation_fn, "__name__", "a function")
    if not (activation := _ACTIVATIONS.get(kind)):
        raise needs_cloning(f"its activation is {kind}, and not one of {', '.join(_ACTIVATIONS)}")
    owner = getattr(policy, "q_net", None) or getattr(policy, "actor", policy)
    if any(True for _ in owner.features_extractor.parameters()):
        raise needs_cloning(f"its {type(owner.features_extractor).__name__} has weights of its own")
    try:
        return _networks(algorithm, activation, model)
    except (AttributeError, TypeError) as error:
        raise needs_cloning(f"its policy is laid out in another way ({error})") from None


def normalization_of(model: Any) -> Any:
    """Returns the model's `VecNormalize`, or None. It is an error if it needs one that it lacks."""
    if (found := model.get_vec_normalize_env()) is not None:
        return found
    # An on-policy model keeps an original observation only beside a normalized one. An off-policy
    # model always does, so there only an observation outside the space gives it away.
    was_normalized = getattr(model, "_last_original_obs", None) is not None
    if hasattr(model, "replay_buffer"):
        last, space = getattr(model, "_last_obs", None), model.observation_space
        is_a_box = isinstance(last, np.ndarray) and hasattr(space, "low")
        was_normalized = is_a_box and ((last < space.low) | (last > space.high)).any()
    if was_normalized:
        raise TenonError(
            "This model was trained inside a VecNormalize, and was loaded without it. Load that "
            f"too: {type(model).__name__}.load(path, env=VecNormalize.load(statistics, venv))."
        )
    return None


def _networks(algorithm: str, activation: str, model: Any) -> Network:
    policy, named = model.policy, (algorithm, activation)
    if algorithm == "dqn":
        return Network(*named, _layers(policy.q_net.q_net), [])
    if algorithm in ("sac", "td3"):
        actor, critics = policy.actor, list(map(_layers, policy.critic.q_networks))
        if algorithm == "td3":
            return Network(*named, _layers(actor.mu), critics)
        logarithm = model.log_ent_coef
        temperature = _array(model.ent_coef_tensor if logarithm is None else logarithm.exp()).item()
        mean, spread = _layers([*actor.latent_pi, actor.mu]), _layers([actor.log_std])
        return Network(*named, mean, critics, log_std_layer=spread, temperature=temperature)
    hidden = policy.mlp_extractor
    return Network(
        *named,
        _layers([*hidden.policy_net, policy.action_net]),
        [_layers([*hidden.value_net, policy.value_net])],
        _array(policy.log_std) if hasattr(policy, "log_std") else None,
    )


def _layers(modules: Iterable[Any]) -> Layers:
    layers = []
    for module in modules:
        if (kind := type(module).__name__) == "Linear":
            layers.append((_array(module.weight).T, _array(module.bias)))
        elif kind not in _ACTIVATIONS:
            raise needs_cloning(f"its network has a {kind}")
    return layers


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().cpu().numpy().astype(float)


def _descends(given: Any, package: str, name: str) -> bool:
    kinds = (given if isinstance(given, type) else type(given)).__mro__
    return any(x.__name__ == name and x.__module__.partition(".")[0] == package for x in kinds)
