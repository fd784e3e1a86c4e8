"""The base classes of your own algorithms, rewards, losses, distributions and environments."""

from tenon.algorithms.own_off_policy import OffPolicy
from tenon.algorithms.policy_gradient import Minibatch, PolicyGradient
from tenon.distributions.own_distributions import Distribution
from tenon.envs.jax_envs.protocol import JaxEnvironment
from tenon.learners.own_addition import Addition, Step
from tenon.spaces.varying import Padded

__all__ = [
    "Addition",
    "Distribution",
    "JaxEnvironment",
    "Minibatch",
    "OffPolicy",
    "Padded",
    "PolicyGradient",
    "Step",
]
