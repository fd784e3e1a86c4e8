"""The tasks on which defaults have been tuned for the time to a score."""

from tenon.settings import Settings, core
from tenon.settings.declaring import OwnAlgorithm, not_given, with_provisional
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Image

_MOST_CONTINUOUS_ELEMENTS = 8


def tuned_if_plain(settings: Settings, interface: Interface, copies: int) -> Settings:
    """For a lone agent that begins from nothing."""
    if isinstance(own := core(settings), OwnAlgorithm):
        return settings
    has_only_dense_layers = not (
        own.memory
        or own.encoder
        or own.torso
        or interface.has_varying_leaves
        or any(isinstance(leaf, Image) for leaf in interface.leaves)
    )
    # GAIL, limits, data and hindsight each add to what the networks have to learn.
    learns_only_its_reward = own is settings and not any(
        getattr(own, name, None) for name in ("limits", "data", "hindsight")
    )
    is_narrow = interface.actions.continuous_count <= _MOST_CONTINUOUS_ELEMENTS
    if not (has_only_dense_layers and learns_only_its_reward and is_narrow) or interface.budget:
        return settings
    sizes = own.sizes_for_a_plain_task(sum(leaf.size for leaf in interface.leaves), copies)
    return with_provisional(own, not_given(own, {**own.defaults_for_plain_tasks, **sizes}))
