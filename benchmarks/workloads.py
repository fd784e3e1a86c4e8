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
    """The steps to time, by library: enough for about ten seconds each."""
    tenon: dict = field(default_factory=dict)
    peers: dict = field(default_factory=dict)


def ppo(env, steps):
    shared = {"learning_rate": 3e-4, "gamma": 0.99, "gae_lambda": 0.95, "max_grad_norm": 0.5}
    return Workload(
        "PPO",
        env,
        num_envs=8,
        warm_up=4096,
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


WORKLOADS = {
    "ppo-cartpole": ppo("CartPole-v1", {"tenon": 163_840, "sb3": 16_384, "sbx": 32_768}),
    "ppo-halfcheetah": ppo("HalfCheetah-v5", {"tenon": 81_920, "sb3": 16_384, "sbx": 24_576}),
}

SOLVED = 475
"""CartPole is solved when the last 50 training episodes have this mean return."""
