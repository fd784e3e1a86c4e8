"""One library on one workload, in a process of its own. The last line printed is the result.

python -m benchmarks.trial LIBRARY WORKLOAD speed|game|replay SEED [STEPS]
"""

import json
import resource
import statistics
import sys
import tempfile
import time

from benchmarks.workloads import GAME, PONG, WORKLOADS


class Tenon:
    def __init__(self, workload, seed, workers=None, **settings):
        import tenon

        algorithm = getattr(tenon, workload.algorithm)(**workload.tenon, **settings)
        self.agent = tenon.Agent(
            workload.env, algorithm, seed=seed, num_envs=workload.num_envs, workers=workers
        )

    def learn(self, steps):
        before = self.agent.steps
        return self.agent.learn(steps).steps - before


class TenonInGame(Tenon):
    def __init__(self, seed, centralized=False):
        import tenon

        self.agent = tenon.Agent(GAME, tenon.PPO(centralized_critic=centralized), seed=seed)


class TenonImitating(Tenon):
    """GAIL around the workload's algorithm. What the demonstrations show doesn't affect speed."""

    def __init__(self, workload, seed):
        import tenon

        learner = getattr(tenon, workload.algorithm)(**workload.tenon)
        with tenon.Agent(workload.env, learner) as untrained:
            algorithm = tenon.GAIL(untrained.record(10, deterministic=False), learner=learner)
        self.agent = tenon.Agent(workload.env, algorithm, seed=seed, num_envs=workload.num_envs)


class GameAlone:
    """One copy, stepped with actions that were drawn beforehand."""

    def __init__(self, seed):
        import mpe2  # noqa: F401  It registers the game.
        import pettingzoo

        self.env = env = pettingzoo.make("parallel", GAME)
        env.reset(seed=seed)
        self.moves = [{x: env.action_space(x).sample() for x in env.agents} for _ in range(1000)]

    def learn(self, steps):
        for step in range(steps):
            self.env.step(self.moves[step % len(self.moves)])
            if not self.env.agents:
                self.env.reset()
        return steps


class Peer:
    def __init__(self, library, workload, seed):
        from stable_baselines3.common import env_util, vec_env

        name, policy = workload.algorithm, "MlpPolicy"
        if "memory" in workload.tenon:
            name, policy = "RecurrentPPO", "MlpLstmPolicy"
        if library == "sbx":
            import sbx as package
        elif name in ("TRPO", "RecurrentPPO"):
            import sb3_contrib as package
        else:
            import stable_baselines3 as package

        kind = vec_env.SubprocVecEnv if library == "sb3-processes" else vec_env.DummyVecEnv
        # Its default is one environment, with which it is slower.
        copies = 8 if library == "sb3-default" else workload.num_envs
        if workload.env == PONG:
            env = env_util.make_atari_env(f"ale_py:{PONG}", copies, seed, vec_env_cls=kind)
            env, policy = vec_env.VecFrameStack(env, 4), "CnnPolicy"
        else:
            env_id = workload.gymnasium_id or workload.env
            env = env_util.make_vec_env(env_id, copies, seed, vec_env_cls=kind)
        self.model = getattr(package, name)(policy, env, seed=seed, **workload.peers)

    def learn(self, steps):
        before = self.model.num_timesteps
        return self.model.learn(steps, reset_num_timesteps=False).num_timesteps - before


class Rejax:
    """All the timed iterations are one compiled call, as in its own `train`."""

    def __init__(self, workload, seed):
        import jax
        import rejax

        ours = workload.tenon
        self.rollout = workload.num_envs * ours["rollout_steps"]
        ppo = rejax.PPO.create(
            env=workload.gymnasium_id,
            num_envs=workload.num_envs,
            num_steps=ours["rollout_steps"],
            num_minibatches=self.rollout // ours["minibatch_size"],
            num_epochs=ours["epochs"],
            learning_rate=ours["learning_rate"],
            max_grad_norm=0.5,
            agent_kwargs={"activation": "tanh"},
        )
        self.state = ppo.init_state(jax.random.PRNGKey(seed))
        self.iterate = jax.jit(
            lambda state, count: jax.lax.fori_loop(
                0, count, lambda _, state: ppo.train_iteration(state), state
            )
        )
        # Its state's weak types settle in the first call, so it compiles twice.
        self.learn(self.rollout)

    def learn(self, steps):
        before = int(self.state.global_step)
        self.state = self.iterate(self.state, steps // self.rollout)
        return int(self.state.global_step) - before


class RLtools:
    """It compiles itself with MKL, and steps the same Python environment."""

    def __init__(self, workload, seed):
        import gymnasium
        import rltools

        def make():
            env = gymnasium.make(workload.env, disable_env_checker=True)
            return gymnasium.wrappers.RescaleAction(env, -1, 1)

        ours = workload.tenon
        if workload.algorithm == "SAC":
            self.round, own = (
                1,
                {
                    "ACTOR_BATCH_SIZE": ours["batch_size"],
                    "CRITIC_BATCH_SIZE": ours["batch_size"],
                    "REPLAY_BUFFER_CAP": ours["buffer_size"],
                    "N_WARMUP_STEPS": ours["warmup_steps"],
                },
            )
        else:
            self.round, own = (
                workload.num_envs * ours["rollout_steps"],
                {
                    "ON_POLICY_RUNNER_STEPS_PER_ENV": ours["rollout_steps"],
                    "BATCH_SIZE": ours["minibatch_size"],
                    "N_EPOCHS": ours["epochs"],
                    "ACTOR_ACTIVATION_FUNCTION": "TANH",
                    "CRITIC_ACTIVATION_FUNCTION": "TANH",
                },
            )
        self.state = getattr(rltools, workload.algorithm)(
            make,
            enable_evaluation=False,
            N_ENVIRONMENTS=workload.num_envs,
            ACTOR_HIDDEN_DIM=ours["hidden"][0],
            CRITIC_HIDDEN_DIM=ours["hidden"][0],
            OPTIMIZER_ALPHA=ours["learning_rate"],
            STEP_LIMIT=10**6,
            **own,
        ).State(seed)

    def learn(self, steps):
        for _ in range(rounds := steps // self.round):
            self.state.step()
        return rounds * self.round


def runner_for(library, workload, seed):
    if library == "overlap":
        return Tenon(workload, seed, overlap=True)
    if library == "floor":
        from benchmarks import floor

        return getattr(floor, workload.algorithm)(workload, seed)
    if library == "rltools":
        return RLtools(workload, seed)
    if library in ("tenon", "no-workers"):
        return Tenon(workload, seed, workers=None if library == "tenon" else 0)
    return Rejax(workload, seed) if library == "rejax" else Peer(library, workload, seed)


def rate_of(runner, steps):
    began = time.perf_counter()
    return runner.learn(steps) / (time.perf_counter() - began)


def timed(runner, warm_up, steps):
    runner.learn(warm_up)
    return {"ready_at": time.time(), "rate": rate_of(runner, steps)}


def in_game(seed, rollout=2048, turns=6):
    """The runners alternate every rollout, so that a drift in the machine's speed hits all."""
    runners = {"alone": GameAlone(seed), "ppo": TenonInGame(seed), "mappo": TenonInGame(seed, True)}
    for runner in runners.values():
        runner.learn(rollout)
    ready_at, rates = time.time(), {name: [] for name in runners}
    for _ in range(turns):
        for name, runner in runners.items():
            rates[name].append(rate_of(runner, rollout))
    means = {name: {"rate": statistics.harmonic_mean(each)} for name, each in rates.items()}
    return means | {"ready_at": ready_at}


def full_replay(steps):
    """One real rollout of Pong goes into replay over and over, and then the agent is saved."""
    import tenon

    agent = tenon.Agent(PONG, tenon.DQN(buffer_size=steps, rollout_steps=128))
    replay, rollouts = agent._run.seating.learning[0].learner.replay, []
    add, replay.add = replay.add, rollouts.append
    agent.learn(1)
    while len(replay) < steps:
        add(rollouts[0])
    with tempfile.TemporaryDirectory() as folder:
        agent.save(f"{folder}/agent.tenon")
    return {"ready_at": time.time()}


def measure(library, name, mode, seed, steps):
    if mode == "replay":
        return full_replay(steps)
    if mode == "game":
        return in_game(seed)
    workload = WORKLOADS[name]
    if library == "gail":
        return timed(TenonImitating(workload, seed), workload.warm_up, workload.steps["tenon"])
    runner = runner_for(library, workload, seed)
    return timed(runner, workload.warm_up, steps or workload.steps[library])


def main(library, name, mode, seed, steps=0):
    result = measure(library, name, mode, int(seed), int(steps))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps(result | {"megabytes": peak / (2**20 if sys.platform == "darwin" else 2**10)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
