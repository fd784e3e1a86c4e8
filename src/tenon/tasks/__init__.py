"""The bundled environments. Importing this package, or using one of their ids, registers them."""

from importlib.util import find_spec

import gymnasium

gymnasium.register("tenon/Building-v0", "tenon.tasks.building:Building")
gymnasium.register("tenon/Inventory-v0", "tenon.tasks.inventory:Inventory")
gymnasium.register("tenon/Reactor-v0", "tenon.tasks.reactor:Reactor")

if find_spec("pettingzoo"):
    import pettingzoo

    pettingzoo.register("aec", "tenon/Market-v0", "tenon.tasks.market:Market")
