"""A `DynamicsModel` as an environment. Training and evaluation get different parts of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.datasets.held_out import evenly
from tenon.dynamics.logged_controller import Played, real_totals
from tenon.dynamics.model import DynamicsModel
from tenon.dynamics.needs import PolicyNeeds
from tenon.envs.batch import AgentSpec
from tenon.envs.jax_envs.batch import JaxBatch
from tenon.envs.jax_envs.functions import EnvState, JaxFunctions
from tenon.envs.single_agent import BatchedEnv
from tenon.spaces.declared import Spaces


def model_in(path: str) -> DynamicsModel:
    return DynamicsModel.load(path)


class FittedEnv(BatchedEnv):
    compiles = True
    is_fitted = True

    def __init__(self, model: DynamicsModel) -> None:
        self._model, columns = model, model._fitted.plant.columns
        self.observation_space, self.action_space = columns.spaces
        self.unwrapped = Spaces(*columns.spaces, table=columns.table)
        self.max_episode_steps = model.episode_steps
        self.judge: int | None = None
        """The member that plays all of an evaluation's episodes. By default each draws its own."""

    @property
    def needs(self) -> PolicyNeeds:
        return self._model._policy_needs

    @property
    def stretches(self) -> int:
        """The number of evaluation episodes that share no row of the log."""
        return self._model._simulator(judges=True).stretches

    @property
    def usual_totals(self) -> dict[str, float]:
        """The logged controller's real mean totals, in the stretches that training uses."""
        simulator = self._model._simulator(judges=False)
        totals = real_totals(simulator, evenly(simulator.starts, 500))
        return {key: float(own.mean()) for key, own in totals.items()}

    def open(self, spec: AgentSpec, copies: int) -> JaxBatch:
        judges = spec.reads_all_info
        simulator = self._model._simulator(judges)
        functions = JaxFunctions(simulator, spec, simulator)
        return _FittedBatch(simulator, functions, spec, copies, self.judge if judges else None)

    def played_as_logged(self, seeds: Sequence[int]) -> Played:
        """Plays the logged controller in the evaluation episodes that have these seeds."""
        return self._model._play_as_logged(np.array([(seed, 0) for seed in seeds], np.uint32))


class _FittedBatch(JaxBatch):
    _title = "The model"

    def __init__(
        self, env: Any, functions: JaxFunctions, spec: AgentSpec, copies: int, member: int | None
    ) -> None:
        super().__init__(env, functions, spec, copies)
        self._member = member

    def reset(self, seeds: Sequence[int]) -> None:
        super().reset(seeds)
        if self._member is not None:
            members = np.full(self.size, self._member, np.int32)
            self.state = EnvState(self.state.state._replace(member=members), self.state.shown)

    def require_gradients(self) -> None:
        """A model has them, by construction."""
