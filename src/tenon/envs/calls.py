"""Calling a method of the user's environment, as `Agent.call_env` does."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium.vector import VectorEnv

from tenon.envs.faults import blaming
from tenon.envs.kinds import core_of, method_of
from tenon.envs.single_agent import BatchedEnv
from tenon.errors import TenonError, brief, nearest


class Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]

    def on(self, env: Any) -> list[Any]:
        """The result from each copy that `env` holds."""
        if isinstance(env, BatchedEnv):
            raise TenonError(
                "call_env needs a Python environment whose copies Tenon can reach. Change this "
                "one's arguments with set_env(env_kwargs=...)."
            )
        core = core_of(env)
        has_copies = isinstance(env, VectorEnv) and hasattr(core, "call")
        # Asking a vector environment's process for a missing method would end it.
        if has_copies and all(core.call("has_wrapper_attr", self.name)):
            with blaming(f"The environment's {self.name}"):
                return list(core.call(self.name, *self.arguments, **self.keywords))
        if not callable(method := method_of(env, self.name)):
            raise TenonError(
                f"The environment has no method {brief(self.name)}.{nearest(self.name, dir(core))}"
            )
        with blaming(f"The environment's {self.name}"):
            return [method(*self.arguments, **self.keywords)]

    def again_on(self, env: Any) -> None:
        """For a new copy. The call was made in an episode, and may need what a reset sets up."""
        try:
            self.on(env)
        except TenonError:
            with blaming("The environment's reset"):
                env.reset(seed=0)
            self.on(env)
