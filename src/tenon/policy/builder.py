"""Builds the networks that an algorithm asks for, to fit the spaces and the settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.distributions.action_coding import ActionCoding
from tenon.distributions.heads import Head, ProductHead
from tenon.distributions.remedies import Remedies
from tenon.nn.items import ItemTorso, Torso, Wiring
from tenon.nn.layers import MLP
from tenon.nn.value_heads import ScalarHead, ValueHead, value_head
from tenon.policy.calm import calmed
from tenon.policy.critic import QCritic, SeparateCritic, SharingCritic
from tenon.policy.items import items_of_outputs
from tenon.policy.policy import Actor
from tenon.policy.trunk import Purpose, Trunk, encoder_for
from tenon.settings.groups import NetworkGroup, group
from tenon.spaces.interface import Interface
from tenon.spaces.items import NO_ITEM


class Networks:
    """The network factory passed to an algorithm's `init`. Each call draws new weights."""

    def __init__(self, interface: Interface, settings: Any, rng: np.random.Generator) -> None:
        self.interface, self.settings, self.rng = interface, settings, rng
        self._form = group(NetworkGroup, settings)
        self._items = interface.items
        self.value_head = value_head(self._form.value_atoms)

    def actor(self, *, spread_by_state: bool = True) -> Actor:
        """Returns a stochastic actor."""
        family = self.settings.distribution
        return self.actor_with(ProductHead(self.interface.actions, family, spread_by_state))

    def actor_with(self, head: Head) -> Actor:
        """Returns an actor with this head and a last layer of zeros.

        The new actor ignores its observations, so its first steps can both warm up the
        normalization statistics and be used for learning.
        """
        form, encoder = self._form, self.trunk(Purpose.POLICY)
        layer_norm = form.layer_norm if self.settings.acts_on_values else form.actor_layer_norm
        wiring = (
            Wiring(items.count, items_of_outputs(head, items)) if (items := self._items) else None
        )
        torso = self.torso(encoder.size, head.size, wiring, 0.0, layer_norm)
        return calmed(Actor(encoder, torso, head), self.interface, self.settings)

    def q_critic(self, estimates: int = 2) -> QCritic:
        """Returns a critic with this many estimates of Q(s, a)."""
        remedies = Remedies(self._form.pull_to_best, self._form.saturation_push)
        return self._q_critic(estimates, remedies, self.value_head)

    def cost_critic(self, costs: int) -> QCritic:
        """Returns a critic with one estimate of Q(s, a) for each cost."""
        return self._q_critic(costs, Remedies(), ScalarHead())

    def _q_critic(self, estimates: int, remedies: Remedies, head: ValueHead) -> QCritic:
        encoder = self.trunk(Purpose.ACTION_VALUE)
        coding = ActionCoding.of(self.interface.actions, remedies)
        sizes = encoder.size + coding.input_size, coding.output_size * head.size
        form = self._form.layer_norm, self._form.critic_hidden
        wiring = self.wiring_for(coding, head.size)
        torsos = [self.torso(*sizes, wiring, 0.0, *form) for _ in range(estimates)]
        return QCritic(encoder, torsos, coding, head)

    def v_critic(self, sharing_with: Actor | None = None) -> SharingCritic | SeparateCritic:
        """Returns a critic that estimates V(s)."""
        form = 1.0, False, self._form.critic_hidden
        if sharing_with is None:
            encoder = self.trunk(Purpose.STATE_VALUE)
            return SeparateCritic(encoder, self._value_torso(encoder.size, 0, *form))
        context, sees = self.interface.context_leaves, self.interface.sees
        unseen = [True] * len(context) + [not each for each in sees]
        rest = encoder_for(context + self.interface.leaves, self.settings, self.rng, unseen)
        return SharingCritic(rest, self._value_torso(sharing_with.encoder.size, rest.size, *form))

    def replayed_v_critic(self) -> SeparateCritic:
        """Returns a critic of V(s) that is built like a Q critic, with its own recurrent memory."""
        form, encoder = self._form, self.trunk(Purpose.ACTION_VALUE)
        torso = self._value_torso(encoder.size, 0, 0.0, form.layer_norm, form.critic_hidden)
        return SeparateCritic(encoder, torso)

    def trunk(self, purpose: Purpose) -> Trunk:
        return Trunk(purpose, self.interface, self.settings, self.rng)

    def wiring_for(self, coding: ActionCoding, outputs: int) -> Wiring | None:
        """Returns the wiring of a critic that has `outputs` for each of the coding's, if needed."""
        if self._items is None:
            return None
        of_inputs, of_outputs = coding.items_of(self._items)
        return Wiring(self._items.count, tuple(np.repeat(of_outputs, outputs).tolist()), of_inputs)

    def torso(self, inputs: int, outputs: int, wiring: Wiring | None, *form: Any) -> Torso:
        """Returns a `body`, which is shared by the items if there is a `wiring`."""
        if wiring is None:
            return self.body(inputs, outputs, *form)
        return ItemTorso(inputs, wiring, lambda *sizes: self.body(*sizes, *form), self.rng)

    def _value_torso(self, features: int, before: int, *form: Any) -> Torso:
        """Returns a torso for V(s), whose inputs are `before` others and then a trunk's."""
        wiring = Wiring(self._items.count, (NO_ITEM,), first=before) if self._items else None
        return self.torso(before + features, 1, wiring, *form)

    def body(
        self,
        inputs: int,
        outputs: int,
        gain: float,
        layer_norm: bool = False,
        hidden: Sequence[int] | None = None,
    ) -> MLP:
        """Returns the MLP that goes between a trunk and a head."""
        settings = self.settings
        hidden = settings.hidden if hidden is None else hidden
        norms = layer_norm, layer_norm and self._form.weight_norm
        return MLP(inputs, hidden, outputs, settings.activation, self.rng, gain, *norms)
