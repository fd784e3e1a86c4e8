"""The scores to reach, and the RL Zoo's tuned settings for each task (rl_zoo3 2.9.2)."""

from typing import NamedTuple

from benchmarks.workloads import PONG


class Falling(NamedTuple):
    """From that value to 0 at the run's end."""

    start: float

    def __call__(self, share_left):
        return self.start * share_left


class Race(NamedTuple):
    algorithm: str
    env: str
    mark: float
    steps: int
    """The Zoo's length of a run. Both libraries' schedules are fitted to it."""
    zoo: dict
    copies: int = 1
    normalizes: bool = False


def _ppo(rollout, batch, epochs, gamma, gae_lambda, **others):
    named = {"n_steps": rollout, "batch_size": batch, "n_epochs": epochs, "gamma": gamma}
    return named | {"gae_lambda": gae_lambda} | others


def _ppo_on_a_robot(*arguments, **others):
    networks = {"log_std_init": -2, "ortho_init": False, "net_arch": [256, 256]}
    return _ppo(*arguments, **others, policy_kwargs=networks | {"activation_fn": "relu"})


def _dqn(rate, batch, buffer, warm_up, target, every, updates, exploring, epsilon):
    return {
        "learning_rate": rate,
        "batch_size": batch,
        "buffer_size": buffer,
        "learning_starts": warm_up,
        "target_update_interval": target,
        "train_freq": every,
        "gradient_steps": updates,
        "exploration_fraction": exploring,
        "exploration_final_eps": epsilon,
        "policy_kwargs": {"net_arch": [256, 256]},
    }


_CARTPOLE = _ppo(32, 256, 20, 0.98, 0.8, learning_rate=Falling(1e-3), clip_range=Falling(0.2))
_PENDULUM = _ppo(1024, 64, 10, 0.9, 0.95, learning_rate=1e-3, use_sde=True, sde_sample_freq=4)
_LANDER = _ppo(1024, 64, 4, 0.999, 0.98, ent_coef=0.01)
_HOPPER = _ppo_on_a_robot(512, 32, 5, 0.999, 0.99, learning_rate=9.80828e-5, clip_range=0.2)
_HOPPER |= {"ent_coef": 0.00229519, "max_grad_norm": 0.7, "vf_coef": 0.835671}
_CHEETAH = _ppo_on_a_robot(512, 64, 20, 0.98, 0.92, learning_rate=2.0633e-5, clip_range=0.1)
_CHEETAH |= {"ent_coef": 0.000401762, "max_grad_norm": 0.8, "vf_coef": 0.58096}
_ATARI = _ppo(128, 256, 4, 0.99, 0.95, learning_rate=Falling(2.5e-4), clip_range=Falling(0.1))
_ATARI |= {"ent_coef": 0.01}
_CARTPOLE_DQN = _dqn(2.3e-3, 64, 100_000, 1000, 10, 256, 128, 0.16, 0.04)
_LANDER_DQN = _dqn(6.3e-4, 128, 50_000, 0, 250, 4, -1, 0.12, 0.1)

RACES = {
    f"{race.algorithm}, {race.env}": race
    for race in (
        Race("PPO", "CartPole-v1", 475, 100_000, _CARTPOLE, copies=8),
        Race("DQN", "CartPole-v1", 475, 50_000, _CARTPOLE_DQN),
        Race("PPO", "Pendulum-v1", -200, 100_000, _PENDULUM, copies=4),
        Race("SAC", "Pendulum-v1", -200, 20_000, {"learning_rate": 1e-3}),
        Race("PPO", "LunarLander-v3", 200, 10**6, _LANDER, copies=16),
        Race("DQN", "LunarLander-v3", 200, 100_000, _LANDER_DQN),
        Race("PPO", "Hopper-v5", 2500, 10**6, _HOPPER, normalizes=True),
        Race("SAC", "Hopper-v5", 2500, 10**6, {"learning_starts": 10_000}),
        Race("PPO", "HalfCheetah-v5", 5000, 10**6, _CHEETAH, normalizes=True),
        Race("SAC", "HalfCheetah-v5", 5000, 10**6, {"learning_starts": 10_000}),
        Race("PPO", PONG, 0, 10**7, _ATARI, copies=8),
    )
}
