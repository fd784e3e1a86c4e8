"""`tenon/Reactor-v0`, an exothermic tank with a cooling jacket, and the PI that controls it."""

from tenon.tasks.reactor.controller import PI
from tenon.tasks.reactor.environment import Reactor

__all__ = ["PI", "Reactor"]
