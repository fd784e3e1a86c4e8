"""`tenon/Inventory-v0`, products that share a truck, and the rule that the shop orders by."""

from tenon.tasks.inventory.environment import Inventory
from tenon.tasks.inventory.rule import base_stock

__all__ = ["Inventory", "base_stock"]
