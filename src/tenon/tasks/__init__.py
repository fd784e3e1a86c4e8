"""The bundled environments. Importing this registers them, as naming one of their ids does."""

import pettingzoo

pettingzoo.register("aec", "tenon/Market-v0", "tenon.tasks.market:Market")
