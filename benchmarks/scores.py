"""Trains with default settings, and prints the table of scores in docs/benchmarks.md.

    python -m benchmarks.scores [--jobs N] [WORD ...]

Only the rows whose description holds all the words are run.
"""

import argparse
import multiprocessing
from collections.abc import Callable
from statistics import mean
from typing import Any, NamedTuple

import gymnasium

import tenon
from benchmarks import rivals
from benchmarks.speed import row, table
from examples.deep_sea import DeepSea
from examples.goals import BitFlipping
from examples.memory import Recall, blind_cartpole, expert
from examples.sets_and_graphs import Offers, Roads


def mean_return(agent):
    return agent.evaluate(50).mean


class Task(NamedTuple):
    description: str
    env: Any
    algorithm: Any
    steps: int
    seeds: int = 3
    measure: Callable = mean_return
    """Gives a trained agent's score, or a dict of several, whose keys end the description."""
    digits: int = 0


def plain(name, env, steps, seeds=3, **settings):
    described = [f"{setting}={value}" for setting, value in settings.items()]
    algorithm = getattr(tenon, name)(**settings)
    title = ", ".join([name, getattr(env, "__name__", env), *described])
    return Task(title, env, algorithm, steps, seeds)


def share(task):
    """For a task that pays up to 1."""
    return task._replace(measure=lambda agent: agent.evaluate(500).mean, digits=2)


def recall(name, memory):
    steps = {"SAC": 10_000, "DQN": 20_000}.get(name, 50_000)
    if name == "GAIL":
        algorithm = tenon.GAIL(expert(), learner=tenon.PPO(memory=memory))
    elif name == "BC":
        algorithm = tenon.BC(expert(), memory=memory)
    else:
        algorithm = getattr(tenon, name)(memory=memory)
    return share(Task(f"{name}, Recall, memory={memory}", Recall, algorithm, steps, seeds=1))


def market(name, rival):
    return Task(
        f"{name}, Market against the {rival.__name__}: % of the best profit",
        "tenon/Market-v0",
        {"A": getattr(tenon, name)(), "B": rival},
        200_000,
        measure=lambda agent: 100 * rivals.share_of_best(agent.act, rival),
        digits=1,
    )


class PaidAtTheEnd(gymnasium.Wrapper):
    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, 100.0 * terminated, terminated, truncated, info


def sparse_mountain_car():
    return PaidAtTheEnd(gymnasium.make("MountainCar-v0"))


def bits_flipped(agent):
    return mean(each > -15 for each in agent.evaluate(500).returns)


def steps_to_win(agent):
    return agent.learn(1_000_000, callback=lambda x: x.get("episode_return", 0) <= 0).steps


def particles(name, algorithm, env, steps):
    return Task(f"{name}, {env}", env, algorithm, steps, 1, lambda x: x.evaluate(500).mean, 1)


TASKS = [
    plain("PPO", "CartPole-v1", 100_000),
    plain("PPO", "CartPole-v1", 100_000, clip=None, kl_penalty=1),
    plain("PPO", "Pendulum-v1", 300_000),
    plain("PPO", "Pendulum-v1", 300_000, distribution="squashed"),
    plain("PPO", "Pendulum-v1", 300_000, distribution="beta"),
    plain("PPO", "Hopper-v5", 1_000_000),
    plain("PPO", "HalfCheetah-v5", 1_000_000),
    plain("PPO", "Humanoid-v5", 1_000_000, seeds=1, max_kl=None),
    Task(
        "PPO, PongNoFrameskip-v4: steps until the last 50 training games average above 0",
        "PongNoFrameskip-v4",
        tenon.PPO(),
        0,
        seeds=1,
        measure=steps_to_win,
    ),
    plain("A2C", "CartPole-v1", 300_000),
    plain("TRPO", "CartPole-v1", 100_000),
    plain("TRPO", "Hopper-v5", 1_000_000),
    plain("SAC", "CartPole-v1", 100_000),
    plain("SAC", "Pendulum-v1", 20_000),
    plain("SAC", "HalfCheetah-v5", 300_000, seeds=1),
    plain("TD3", "Pendulum-v1", 20_000, seeds=1),
    plain("TD3", "HalfCheetah-v5", 300_000, seeds=1),
    plain("DQN", "CartPole-v1", 100_000),
    plain("DQN", "Pendulum-v1", 100_000),
    plain("DQN", "Acrobot-v1", 50_000),
    plain("DQN", "MountainCar-v0", 120_000),
    plain("DQN", "LunarLander-v3", 100_000),
    plain("DQN", "LunarLander-v3", 300_000),
    plain("DQN", sparse_mountain_car, 50_000),
    plain("PPO", "MountainCarContinuous-v0", 200_000),
    plain("SAC", "MountainCarContinuous-v0", 20_000),
    *(share(plain(name, DeepSea, 100_000, curiosity=True)) for name in ("PPO", "DQN")),
    share(plain("PPO", "MiniGrid-DoorKey-8x8-v0", 300_000, curiosity=True)),
    plain("PPO", "CartPole-v1", 100_000, curiosity=True),
    plain("PPO", "Hopper-v5", 300_000, curiosity=True),
    plain("PPO", "Hopper-v5", 300_000, noise_color="pink"),
    plain("DQN", BitFlipping, 40_000, hindsight=True)._replace(measure=bits_flipped, digits=2),
    *(
        recall(name, memory)
        for name in ("PPO", "TRPO", "SAC", "DQN", "BC", "GAIL")
        for memory in ("gru", "lstm", None)
    ),
    plain("PPO", blind_cartpole, 300_000, memory="gru"),
    plain("PPO", blind_cartpole, 300_000, frame_stack=4),
    plain("DQN", blind_cartpole, 150_000, memory="gru"),
    share(plain("PPO", "MiniGrid-DoorKey-5x5-v0", 100_000)),
    share(plain("PPO", Offers, 50_000, max_elements=12)),
    share(plain("PPO", Roads, 50_000, max_elements=10, max_edges=8)),
    *(market(name, rivals.undercutter) for name in ("PPO", "TRPO", "SAC", "DQN")),
    particles("PPO", tenon.PPO(centralized_critic=True), "mpe/simple_spread-v4", 1_500_000),
    particles("Random", tenon.RandomPlayer(), "mpe/simple_spread-v4", 0),
    particles("PPO", tenon.PPO(centralized_critic=True), "mpe/simple_speaker_listener-v4", 300_000),
    particles("Random", tenon.RandomPlayer(), "mpe/simple_speaker_listener-v4", 0),
]


def score(job):
    index, seed = job
    task = TASKS[index]
    with tenon.Agent(task.env, task.algorithm, seed=seed) as agent:
        return task.measure(agent.learn(task.steps))


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--jobs", type=int, default=2)
    return parser


def report(tasks, score, given):
    tasks = {
        index: task
        for index, task in tasks.items()
        if all(word in task.description for word in given.words)
    }
    jobs = [(index, seed) for index, task in tasks.items() for seed in range(task.seeds)]
    table("Task", "Steps", "Mean", "By seed")
    with multiprocessing.get_context("spawn").Pool(given.jobs) as pool:
        results = pool.imap(score, jobs)
        for task in tasks.values():
            by_seed = [next(results) for _ in range(task.seeds)]
            by_seed = [x if isinstance(x, dict) else {"": x} for x in by_seed]
            for ending in by_seed[0]:
                scores = [each[ending] for each in by_seed]
                texts = [f"{each:,.{task.digits}f}" for each in (mean(scores), *scores)]
                row(task.description + ending, f"{task.steps:,}", texts[0], " / ".join(texts[1:]))


if __name__ == "__main__":
    report(dict(enumerate(TASKS)), score, arguments(__doc__).parse_args())
