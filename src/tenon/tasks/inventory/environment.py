"""The inventory as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from tenon.settings.values import POSITIVE, count, one_of
from tenon.tasks.inventory import shop


class Inventory(gymnasium.Env[dict[str, Any], np.ndarray]):
    """A shop whose agent orders whole units of each product every morning.

    The reward is the day's profit. `weights` holds each product's weight on the truck. An order
    that is too heavy is scaled down in proportion.

    Args:
        products: The number of products, from 1 to 5.
        demand: A multiplier for every product's demand.
        truck: The truck's capacity. By default it carries an average day's unscaled demand.
        catalogue: With "shown", the observation's key `products` describes each product. With
            "random", it does so too, and each episode has new products of the same weights.
    """

    def __init__(
        self,
        products: int = 3,
        demand: float = 1.0,
        truck: int | None = None,
        catalogue: str = "hidden",
    ) -> None:
        size = count(1, len(shop.PRODUCTS.demand)).read("products", products)
        self._products, self._demand = shop.PRODUCTS.first(size), POSITIVE.read("demand", demand)
        self._given_truck = None if truck is None else count(0, 1000).read("truck", truck)
        self._catalogue = one_of("hidden", "shown", "random").read("catalogue", catalogue)
        self.weights = self._products.weight
        self.action_space = Box(0, shop.LARGEST_ORDER, (size,), np.int64)
        described: Any = {"products": Box(0, np.inf, (size, len(shop.PRODUCTS)))}
        self.observation_space = Dict(
            stock=Box(0, shop.LARGEST_ORDER * (shop.DAYS + 1), (size,)),
            ordered=Box(0, shop.LARGEST_ORDER, (size, shop.LONGEST_LEAD_TIME - 1)),
            weekday=Discrete(7),
            truck=Box(0, 1000, ()),
            **described if self._catalogue != "hidden" else {},
        )
        self._max_episode_steps = shop.DAYS

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        if self._catalogue == "random":
            self._products = self._products.redrawn(self.np_random)
        usual = shop.usual_truck(self._products)
        self._truck = usual if self._given_truck is None else self._given_truck
        self._weekdays = (self.np_random.integers(7) + np.arange(shop.DAYS + 1)) % 7
        means = self._demand * np.outer(shop.BY_WEEKDAY[self._weekdays], self._products.demand)
        # Demand is sampled in advance, so that every policy meets the same customers.
        self.asked, self._time = self.np_random.poisson(means), 0
        self._stock = (2 * self._products.demand).astype(int)
        self._ordered = np.zeros((len(self._stock), shop.LONGEST_LEAD_TIME - 1), int)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        load = int(action @ self.weights)
        order = action * self._truck // load if load > self._truck else action
        state = self._stock, self._ordered
        day = shop.day(self._products, *state, np.asarray(order), self.asked[self._time])
        self._stock, self._ordered, self._time = day.stock, day.ordered, self._time + 1
        info = {
            "lost_sales": int(day.lost),
            "overloaded": load > self._truck,
            "truck_full": load > self._truck - int(self.weights.max()),
        }
        return self._observe(), float(day.profit), False, self._time >= shop.DAYS, info

    def _observe(self) -> dict[str, Any]:
        observation = {
            "stock": self._stock.astype(np.float32),
            "ordered": self._ordered.astype(np.float32),
            "weekday": self._weekdays[self._time],
            "truck": np.array(self._truck, np.float32),
        }
        if self._catalogue != "hidden":
            observation["products"] = np.stack(self._products, axis=1, dtype=np.float32)
        return observation
