"""Runs Atari games in ale-py's native vector environment, with the standard preprocessing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.envs.batch import AgentSpec
from tenon.envs.single_agent import BatchedEnv, StepResult
from tenon.envs.vector import VectorBatch
from tenon.errors import TenonError, nearest, warn
from tenon.replay.trajectory import Trajectory
from tenon.settings.values import FRACTION, SWITCH, Kind, count

ENTRY_POINT = "ale_py.env:AtariEnv"

# The preprocessing of Mnih et al. (2015). An id's own frame skip and sticky actions override it.
_STANDARD: dict[str, tuple[Any, Kind]] = {
    "frameskip": (4, count(1, 1000)),
    "repeat_action_probability": (0.0, FRACTION),
    "noop_max": (30, count(0, 10_000)),
    "use_fire_reset": (True, SWITCH),
    "max_num_frames_per_episode": (108_000, count(1, 2**31 - 1)),
    "full_action_space": (False, SWITCH),
    "img_height": (84, count(1, 1000)),
    "img_width": (84, count(1, 1000)),
    "grayscale": (True, SWITCH),
    "maxpool": (True, SWITCH),
    "stack_num": (4, count(1, 64)),
    "reward_clipping": (True, SWITCH),
    "episodic_life": (True, SWITCH),
}

# Arguments of ale-py's single environment only, which returns unprocessed frames or the RAM.
_UNPROCESSED = {
    *("obs_type", "mode", "difficulty", "render_mode", "sound_obs", "game", "continuous"),
    *("continuous_action_threshold", "max_episode_steps", "disable_env_checker"),
}


def preprocessing(spec: Any, kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns all preprocessing arguments for an id, or None if it gets no preprocessing."""
    if spec.entry_point != ENTRY_POINT or "obs_type" in kwargs:
        return None
    family = {name: value for name, value in spec.kwargs.items() if name in _STANDARD}
    if family["frameskip"] == 1:
        # NoFrameskip ids leave skipping to the preprocessing.
        del family["frameskip"]
    if family["repeat_action_probability"]:
        # Sticky actions take the place of random starts (Machado et al., 2018).
        family["noop_max"] = 0
    given = {name: default for name, (default, _) in _STANDARD.items()} | family | dict(kwargs)
    obstacles = sorted(_UNPROCESSED & given.keys())
    if obstacles or isinstance(given["frameskip"], tuple | list):
        clash = (
            f"Atari's preprocessing can't go with {', '.join(obstacles) or 'a random frame skip'}"
        )
        if "stack_num" in kwargs:
            raise TenonError(f"{clash}. Leave that out of env_kwargs.")
        warn(
            f"{spec.id} shows whole screens, since {clash}. For the standard one, use an id "
            "such as ALE/Pong-v5 as it is. To keep whole screens, set obs_type=rgb in env_kwargs."
        )
        return None
    for name in given.keys() - _STANDARD:
        raise TenonError(
            f"{spec.id} has no argument {name!r}."
            + (nearest(name, _STANDARD) or f" It takes: {', '.join(_STANDARD)}.")
        )
    return {name: _STANDARD[name][1].read(name, value) for name, value in given.items()}


def as_saved(spec: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint's arguments. Atari ones without preprocessing get `obs_type=rgb`."""
    unprocessed = spec.entry_point == ENTRY_POINT and "stack_num" not in kwargs
    return {"obs_type": "rgb", **kwargs} if unprocessed else dict(kwargs)


class Atari(BatchedEnv):
    def __init__(self, game: str, arguments: Mapping[str, Any]) -> None:
        self._game, self.arguments = game, dict(arguments)
        self._consoles: Any = None
        first = self._consoles_for(1)
        self.observation_space = first.single_observation_space
        self.action_space = first.single_action_space
        frames = arguments["max_num_frames_per_episode"]
        self.max_episode_steps = math.ceil(frames / arguments["frameskip"])
        self.stacks_frames = arguments["stack_num"] > 1

    def open(self, spec: AgentSpec, copies: int) -> "AtariBatch":
        clips, counts_lives = self.arguments["reward_clipping"], self.arguments["episodic_life"]
        return AtariBatch(self._consoles_for(copies), spec, clips, counts_lives)

    def _consoles_for(self, copies: int) -> Any:
        from ale_py.vector_env import AtariVectorEnv

        if self._consoles is None or self._consoles.num_envs != copies:
            # Tenon does both itself: ale-py would lose the raw score and restart the game.
            arguments = {**self.arguments, "reward_clipping": False, "episodic_life": False}
            self._consoles = AtariVectorEnv(self._game, copies, **arguments)
        return self._consoles


class AtariBatch(VectorBatch):
    """A batch of Atari games, whose episodes are whole games with raw scores.

    Reward clipping and episodic life apply only to the trajectory that the learner gets.
    """

    def __init__(self, env: Any, spec: AgentSpec, clips: bool, counts_lives: bool) -> None:
        super().__init__(env, spec)
        self._clips, self._counts_lives = clips, counts_lives

    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> StepResult:
        lives = self._info["lives"]
        result = super().step(actions, active)
        return result._replace(lost_life=(self._info["lives"] < lives) & self._counts_lives)

    def as_learnt(self, trajectory: Trajectory, results: Sequence[StepResult]) -> Trajectory:
        lost_life = np.array([result.lost_life for result in results]) & trajectory.valid
        return trajectory._replace(
            reward=np.sign(trajectory.reward) if self._clips else trajectory.reward,
            terminated=trajectory.terminated | lost_life,
            truncated=trajectory.truncated & ~lost_life,
        )
