"""What is timed. Each library gets the same networks and the same number of gradient steps."""

from dataclasses import dataclass, field, replace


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
    gymnasium_id: str | None = None
    """For the peers that can't take `env`."""

    @property
    def title(self):
        size = self.tenon.get("memory_size")
        return f"{self.algorithm}{f' with an LSTM of {size}' if size else ''}, {self.env}"


PLAIN_PPO = {"activation": "tanh", "actor_layer_norm": False, "max_kl": None, "max_grad_norm": 0.5}
"""The algorithm of the paper, which is the one that the peers have."""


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
            **PLAIN_PPO,
        },
        peers=shared
        | {
            "n_steps": 256,
            "batch_size": 64,
            "n_epochs": 10,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    )


def recurrent_ppo(size, steps):
    """Actor and critic share one LSTM, which is the faster of the peer's arrangements."""
    usual = ppo("CartPole-v1", steps)
    ours = {"memory": "lstm", "memory_size": size, "minibatch_size": 256}
    theirs = {"lstm_hidden_size": size, "shared_lstm": True, "enable_critic_lstm": False}
    theirs = {"batch_size": 256, "policy_kwargs": usual.peers["policy_kwargs"] | theirs}
    return replace(usual, tenon=usual.tenon | ours, peers=usual.peers | theirs)


PLAIN_SAC = {
    **dict.fromkeys(("layer_norm", "actor_layer_norm", "weight_norm"), False),
    "hidden": (256, 256),
    "value_atoms": None,
    "policy_delay": 1,
    "n_step": 1,
    "continuous_entropy": -1.0,
    "prediction_weight": None,
    "average_critics": False,
}
"""The algorithm of the paper, which is the one that the peers have."""


def sac(env, steps):
    shared = {"learning_rate": 3e-4, "batch_size": 256, "tau": 0.005, "buffer_size": 1_000_000}
    return Workload(
        "SAC",
        env,
        num_envs=1,
        warm_up=512,
        steps=steps,
        tenon=shared | PLAIN_SAC | {"max_grad_norm": None, "warmup_steps": 384},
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


PONG = "PongNoFrameskip-v4"

# Like the peer, Tenon then scales pixels by their bounds, and leaves rewards as they are.
PLAIN_PIXELS = {"hidden": (), "normalize_observations": False, "normalize_rewards": False}


def ppo_on_pong(steps):
    shared = {"learning_rate": 2.5e-4}
    ours = {"rollout_steps": 128, "minibatch_size": 256, "epochs": 4, "entropy_bonus": 0.01}
    theirs = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}
    return Workload("PPO", PONG, 8, 1024, steps, shared | ours | PLAIN_PIXELS, shared | theirs)


def dqn_on_pong(steps):
    usual, shared = dqn(PONG, steps), {"learning_rate": 1e-4, "buffer_size": 20_000}
    return replace(
        usual,
        num_envs=8,
        warm_up=1536,
        tenon=usual.tenon | shared | PLAIN_PIXELS | {"warmup_steps": 1000},
        # A round of its eight environments takes two gradient steps.
        peers=usual.peers | shared | {"policy_kwargs": {}, "train_freq": 1, "gradient_steps": 2},
    )


def ppo_in_jax(steps):
    """Rejax gets Tenon's settings, and Stable-Baselines3 keeps its defaults."""
    ours = {"learning_rate": 3e-4, "rollout_steps": 128, "minibatch_size": 512, "epochs": 4}
    ours |= PLAIN_PPO
    return Workload("PPO", "tenon/JaxCartPole-v0", 64, 8192, steps, ours, {}, "CartPole-v1")


def small_sac(env, steps):
    """At the sizes that are RLtools's defaults."""
    usual, shared = sac(env, steps), {"batch_size": 100, "buffer_size": 100_000}
    theirs = shared | {"policy_kwargs": {"net_arch": [64, 64]}}
    ours = shared | {"hidden": (64, 64)}
    return replace(usual, tenon=usual.tenon | ours, peers=usual.peers | theirs)


WORKLOADS = {
    "ppo-cartpole": ppo(
        "CartPole-v1", {"tenon": 102_400, "floor": 102_400, "sb3": 8192, "sbx": 16_384}
    ),
    "ppo-halfcheetah": ppo(
        "HalfCheetah-v5", {"tenon": 51_200, "overlap": 51_200, "sb3": 8192, "sbx": 12_288}
    ),
    "ppo-pendulum": ppo(
        "Pendulum-v1", {"tenon": 81_920, "overlap": 81_920, "floor": 81_920, "rltools": 81_920}
    ),
    "sac-pendulum": small_sac(
        "Pendulum-v1", {"tenon": 8192, "overlap": 8192, "floor": 8192, "rltools": 8192}
    ),
    "ppo-lstm": recurrent_ppo(64, {"tenon": 51_200, "sb3": 4096}),
    "ppo-wide-lstm": recurrent_ppo(256, {"tenon": 12_288, "sb3": 2048}),
    "trpo-halfcheetah": trpo("HalfCheetah-v5", {"tenon": 51_200, "sb3": 20_480}),
    "sac-halfcheetah": sac("HalfCheetah-v5", {"tenon": 1024, "sb3": 384, "sbx": 512}),
    "dqn-cartpole": dqn(
        "CartPole-v1", {"tenon": 40_960, "floor": 40_960, "sb3": 6144, "sbx": 6144}
    ),
    "ppo-pong": ppo_on_pong({"tenon": 2048, "sb3": 2048, "sb3-processes": 2048}),
    "dqn-pong": dqn_on_pong({"tenon": 1536, "sb3": 1024}),
    "ppo-humanoid": ppo(
        "Humanoid-v5", {"tenon": 16_384, "no-workers": 12_288, "sb3": 4096, "sb3-processes": 4096}
    ),
    "ppo-jax": ppo_in_jax(
        {"tenon": 819_200, "overlap": 819_200, "rejax": 819_200, "sb3-default": 16_384}
    ),
}

GAME = "mpe/simple_spread-v4"
