"""Chooses the settings that follow the agent in `start_from`, so that its weights fit."""

from typing import Any

from tenon.nn.items import mlps_in
from tenon.resolving.draft import Draft, FirstAgent
from tenon.settings import PolicySettings, core
from tenon.settings.declaring import by_name
from tenon.spaces import tree
from tenon.spaces.interface import Interface, SpacePair
from tenon.spaces.items import items_in_an_action
from tenon.spaces.leaves import Image
from tenon.spaces.sizing import EDGES_FOR_A_NODE

_INPUTS = (
    *("frame_stack", "encoder", "torso", "memory", "memory_size"),
    *("max_elements", "max_edges", "max_text_bytes", "pooling", "ordered", "message_rounds"),
    *("ordinal", "items", "item_layers"),
)
_NETWORK = (
    *("network", "picture_layout", "hidden", "activation"),
    *("normalize_observations", "robust_normalization", "clip_observations"),
    "subtract_background",
)
_Q_NETWORK = ("bins", "unbounded_range", "dueling", "layer_norm", "weight_norm", "value_atoms")


def inputs(draft: Draft) -> dict[str, Any]:
    """Returns the settings that decide what the source's policy sees."""
    source = draft.task.source
    assert source is not None
    theirs, ours = core(source.settings), draft.settings
    values: dict[str, Any] = {name: getattr(theirs, name) for name in _INPUTS}
    values["critic_only"] = theirs.hidden_keys
    if not (theirs if draft.is_open("memory") else ours).memory:
        del values["memory_size"]
    if not (theirs if draft.is_open("items") else ours).items:
        del values["item_layers"]
    elif source.interface.items and source.interface.items.varying:
        old, new = (
            items_in_an_action(x.action) for x in (source.interface.spaces, draft.task.spaces)
        )
        values["max_elements"] += new - old
        values["max_edges"] = values["max_edges"] and values["max_edges"] * new // old
    if values["max_edges"] and isinstance(ours.max_elements, int):
        values["max_edges"] = max(values["max_edges"], EDGES_FOR_A_NODE * ours.max_elements)
    return _that_fit(values, source, draft.task.spaces)


def network(draft: Draft) -> dict[str, Any]:
    """Returns the settings that shape the source's network, where the new algorithm has them."""
    source = draft.task.source
    assert source is not None
    theirs, ours, values = by_name(source.settings), draft.settings, {}
    if not core(source.settings).acts_on_values:
        torso = mlps_in(source.policy.actor.torso)[0]
        switch = "layer_norm" if ours.acts_on_values else "actor_layer_norm"
        values = {name: theirs[name] for name in (*_NETWORK, "distribution")}
        values |= {switch: torso.layer_norm, "weight_norm": torso.weight_norm}
    elif ours.acts_on_values:
        values = {name: theirs[name] for name in _NETWORK + _Q_NETWORK}
    if type(draft.request) is type(source.settings):
        values |= source.critic_settings
    # Each of these needs a switch that the user may have turned off.
    needs = {
        "clip_observations": ours.normalize_observations,
        "subtract_background": ours.normalize_observations,
        "value_atoms": by_name(ours).get("normalize_rewards"),
        "weight_norm": not ours.acts_on_values or ours.layer_norm,
    }
    values = {name: value for name, value in values.items() if needs.get(name, True)}
    return _that_fit(values, source, draft.task.spaces)


def _that_fit(values: dict[str, Any], source: FirstAgent, spaces: SpacePair) -> dict[str, Any]:
    """Drops the inherited settings that don't fit the new spaces."""
    if source.interface.spaces.is_same(spaces):
        return values
    plain = PolicySettings(ordinal=bool(core(source.settings).ordinal))
    old, new = (_traits(Interface(*x, plain)) for x in (source.interface.spaces, spaces))
    kept = {name: x for name, x in values.items() if old.get(name) == new.get(name)}
    if "critic_only" in kept:
        keys = set(map(str, tree.children(spaces.observation) or ()))
        kept["critic_only"] = tuple(key for key in kept["critic_only"] if key in keys)
    return kept


def _traits(interface: Interface) -> dict[str, Any]:
    """Returns, for each setting that depends on the spaces, the trait of theirs that it needs."""
    actions, decided = interface.actions, interface.decisions
    images = [leaf.name for leaf in interface.leaves if isinstance(leaf, Image)]
    return {
        **{name: value is None for name, value in decided.items()},
        **dict.fromkeys(("network", "picture_layout", "subtract_background"), images),
        "ordered": decided["pooling"],
        "distribution": (actions.has_bounded, actions.has_continuous),
        "bins": actions.has_continuous,
        "unbounded_range": actions.has_unbounded,
    }
