"""Simulates a day in a shop whose products come on one truck. Leading axes batch many shops."""

from typing import NamedTuple

import numpy as np

LARGEST_ORDER = 30
DAYS = 70
BY_WEEKDAY = np.array([0.6, 0.6, 0.7, 0.9, 1.4, 1.9, 0.9])
"""The demand on each weekday, as a multiple of the mean."""


class Products(NamedTuple):
    demand: np.ndarray
    """The mean demand per day."""
    weight: np.ndarray
    """The weight of a unit on the truck."""
    lead_time: np.ndarray
    """The days from an order to the morning on which it can be sold."""
    margin: np.ndarray
    """The profit from selling a unit, which a lost sale forgoes."""
    holding: np.ndarray
    """The cost of holding a unit for one night."""

    def first(self, count: int) -> "Products":
        return Products(*(column[:count] for column in self))

    def redrawn(self, rng: np.random.Generator) -> "Products":
        """Returns other products of the same weights."""
        count = len(self.weight)
        margin = self.weight * rng.uniform(0.8, 2.2, count)
        lead_time = rng.integers(1, LONGEST_LEAD_TIME + 1, count)
        holding = margin * rng.uniform(0.04, 0.11, count)
        return Products(rng.uniform(2, 9, count), self.weight, lead_time, margin, holding)


PRODUCTS = Products(
    demand=np.array([8.0, 5, 3, 6, 4]),
    weight=np.array([1, 2, 3, 1, 2]),
    lead_time=np.array([1, 2, 3, 2, 1]),
    margin=np.array([1.0, 3, 4, 2, 2]),
    holding=np.array([0.1, 0.2, 0.25, 0.1, 0.2]),
)
LONGEST_LEAD_TIME = 3


def usual_truck(products: Products) -> int:
    """Returns the default truck capacity, which is about an average day's demand."""
    return int(products.demand @ products.weight)


class Day(NamedTuple):
    stock: np.ndarray
    """The stock on the next morning."""
    ordered: np.ndarray
    """The units due on each of the mornings after the next, as `[..., product, day]`."""
    lost: np.ndarray
    """The lost sales, in units."""
    profit: np.ndarray


def day(
    products: Products, stock: np.ndarray, ordered: np.ndarray, order: np.ndarray, asked: np.ndarray
) -> Day:
    sold = np.minimum(stock, asked)
    coming = np.concatenate([ordered, np.zeros_like(ordered[..., :1])], axis=-1)
    coming = coming + order[..., None] * (
        products.lead_time[:, None] == 1 + np.arange(LONGEST_LEAD_TIME)
    )
    profit = sold @ products.margin - (stock - sold) @ products.holding
    return Day(stock - sold + coming[..., 0], coming[..., 1:], (asked - sold).sum(-1), profit)
