"""What is timed. Each library gets the same networks and the same number of gradient steps."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    algorithm: str
    env: str
    num_envs: int
    warm_up: int
    """Steps before the clock starts, which take in compiling and filling a replay buffer."""
    steps: dict
    """The steps to time, by library: enough for about five seconds each."""
    tenon: dict = field(default_factory=dict)
    peers: dict = field(default_factory=dict)


def ppo(env, steps):
    shared = {"learning_rate": 3e-4, "gamma": 0.99, "gae_lambda": 0.95, "max_grad_norm": 0.5}
    return Workload(
        "PPO",
        env,
        num_envs=8,
        warm_up=2048,
        steps=steps,
        tenon=shared
        | {
            "rollout_steps": 256,
            "minibatch_size": 64,
            "epochs": 10,
            "hidden": (64, 64),
            "max_kl": None,
        },
        peers=shared
        | {
            "n_steps": 256,
            "batch_size": 64,
            "n_epochs": 10,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    )


def sac(env, steps):
    shared = {"learning_rate": 3e-4, "batch_size": 256, "tau": 0.005, "buffer_size": 1_000_000}
    return Workload(
        "SAC",
        env,
        num_envs=1,
        warm_up=512,
        steps=steps,
        tenon=shared
        | {"hidden": (256, 256), "layer_norm": False, "max_grad_norm": None, "warmup_steps": 384},
        peers=shared | {"policy_kwargs": {"net_arch": [256, 256]}, "learning_starts": 384},
    )


def dqn(env, steps):
    shared = {"learning_rate": 1e-3, "batch_size": 32, "buffer_size": 1_000_000}
    plain = {"double": False, "dueling": False, "layer_norm": False, "n_step": 1}
    return Workload(
        "DQN",
        env,
        num_envs=1,
        warm_up=2048,
        steps=steps,
        tenon=shared
        | plain
        | {"hidden": (64, 64), "updates_per_step": 0.25, "target_interval": 250, "epsilon": 0.05},
        peers=shared
        | {
            "policy_kwargs": {"net_arch": [64, 64]},
            "train_freq": 4,
            "learning_starts": 1000,
            "target_update_interval": 1000,
            "exploration_initial_eps": 0.05,
        },
    )


def trpo(env, steps):
    return Workload(
        "TRPO",
        env,
        num_envs=8,
        warm_up=2048,
        steps=steps,
        tenon={"rollout_steps": 256, "minibatch_size": 128, "epochs": 10, "max_kl": 0.01},
        peers={"n_steps": 256, "batch_size": 128, "n_critic_updates": 10, "target_kl": 0.01},
    )


WORKLOADS = {
    "ppo-cartpole": ppo("CartPole-v1", {"tenon": 102_400, "sb3": 8192, "sbx": 16_384}),
    "ppo-halfcheetah": ppo("HalfCheetah-v5", {"tenon": 51_200, "sb3": 8192, "sbx": 12_288}),
    "trpo-halfcheetah": trpo("HalfCheetah-v5", {"tenon": 51_200, "sb3": 20_480}),
    "sac-halfcheetah": sac("HalfCheetah-v5", {"tenon": 1024, "sb3": 384, "sbx": 512}),
    "dqn-cartpole": dqn("CartPole-v1", {"tenon": 40_960, "sb3": 6144, "sbx": 6144}),
}

GAME = "mpe/simple_spread-v4"

SOLVED = 475
"""CartPole is solved when the last 50 training episodes have this mean return."""
