"""`tenon/Inventory-v0`, a shop whose products share a truck, and its baseline ordering rule."""

from tenon.tasks.inventory.environment import Inventory
from tenon.tasks.inventory.rule import base_stock

__all__ = ["Inventory", "base_stock"]
