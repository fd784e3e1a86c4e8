"""A base-stock rule: order each product up to its level, as far as the truck allows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tenon.tasks.inventory import shop

# Base-stock levels for each number of products, from `python -m benchmarks.inventory tune`.
LEVELS = {
    1: (29,),
    2: (27, 25),
    3: (28, 25, 19),
    4: (27, 25, 19, 30),
    5: (27, 25, 18, 30, 14),
}


def orders(levels: np.ndarray, position: np.ndarray, truck: Any) -> np.ndarray:
    """Returns an order that fills the truck one unit at a time.

    Each unit goes to the product that is furthest below its level, as a share of that level.
    `position` is the amount in stock or on order.
    """
    weights, order = shop.PRODUCTS.weight[: position.shape[-1]], np.zeros_like(position, int)
    while True:
        fits = weights <= (truck - order @ weights)[..., None]
        need = (1 - (position + order) / levels) * fits * (order < shop.LARGEST_ORDER)
        is_next = (need.argmax(-1)[..., None] == np.arange(len(weights))) & (need > 0)
        if not is_next.any():
            return order
        order += is_next


def base_stock(observation: Mapping[str, Any]) -> np.ndarray:
    """Returns the baseline rule's order. Its levels are tuned for the default demand and truck."""
    position = observation["stock"] + observation["ordered"].sum(-1)
    return orders(np.array(LEVELS[len(position)]), position, observation["truck"])
