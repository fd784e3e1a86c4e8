"""Detects which leaves of an observation are images, and where their channels are."""

from collections.abc import Collection

import numpy as np

from tenon.errors import TenonError
from tenon.settings.algorithm import ImageLayout, PolicySettings
from tenon.spaces import tree
from tenon.spaces.leaves import MASK_LEAF


def find_images(
    space: tree.Space,
    settings: PolicySettings,
    root: str = "observation",
    others: Collection[str] = (),
) -> dict[str, ImageLayout]:
    """Returns each image's layout by leaf name, as decided by the space and the settings.

    The leaves that are named in `others` are never images.
    """
    grids = {
        name: leaf
        for name, leaf in tree.leaves(space, root)
        if 2 <= len(leaf.shape or ()) <= 4
        and 0 not in (leaf.shape or ())
        and not tree.is_discrete(leaf)
        and not name.startswith(MASK_LEAF)
        and name not in others
    }
    images = {name: leaf for name, leaf in grids.items() if _looks_like_a_picture(leaf)}
    layout = settings.picture_layout
    if settings.network == "mlp":
        images = {}
    elif settings.network != "auto" or layout not in ("auto", None):
        images = images or grids
    if not images:
        if settings.network in ("cnn", "board"):
            raise TenonError(
                f"network={settings.network!r} needs an image, a Box of two to four dimensions, "
                "and the observation has none. Leave network out."
            )
        if layout not in ("auto", None):
            raise TenonError(
                "picture_layout is set, but no leaf is read as an image. Leave it out."
            )
        return {}
    if layout == "auto":
        return {name: _likely_layout(leaf.shape or ()) for name, leaf in images.items()}
    layouts = (layout,) * len(images) if isinstance(layout, str) else layout or ()
    if len(layouts) != len(images):
        raise TenonError(
            f"picture_layout needs one layout, or one for each of: {', '.join(images)}."
        )
    return dict(zip(images, layouts, strict=True))


def _likely_layout(shape: tuple[int, ...]) -> ImageLayout:
    if len(shape) == 2:
        return "channels_first"
    before, middle, last = shape[-3:]
    if before == middle != last:
        return "channels_last"
    return "channels_first" if middle == last != before or before < last else "channels_last"


def _looks_like_a_picture(leaf: tree.Space) -> bool:
    shape = leaf.shape or ()
    low, high = tree.bounds(leaf)
    in_pixel_range = leaf.dtype == np.uint8 or (low.min() >= -1 and high.max() <= 255)
    grid = shape[-3:-1] if _likely_layout(shape) == "channels_last" else shape[-2:]
    # A small matrix is more often a table of readings than a grey image.
    return bool(in_pixel_range) and min(grid) >= (16 if len(shape) == 2 else 5)
