"""The protocols for a user's own parts. Like those of `tenon` itself, these names are public."""

from tenon.algorithms.own import Minibatch, PolicyGradient
from tenon.collection.pure.protocol import JaxEnvironment
from tenon.policy.own_distributions import Distribution
from tenon.spaces.varying import Padded

__all__ = ["Distribution", "JaxEnvironment", "Minibatch", "Padded", "PolicyGradient"]
