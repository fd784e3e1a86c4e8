"""`tenon/Reactor-v0`, an exothermic tank with a cooling jacket, and its PI controller."""

from tenon.tasks.reactor.controller import PI
from tenon.tasks.reactor.environment import Reactor

__all__ = ["PI", "Reactor"]
