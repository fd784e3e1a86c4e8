"""The bundled environments. Importing this registers the games, as naming one of their ids does."""

from importlib.util import find_spec

if find_spec("pettingzoo"):
    import pettingzoo

    pettingzoo.register("aec", "tenon/Market-v0", "tenon.tasks.market:Market")
