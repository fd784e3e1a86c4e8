"""Imitates with default settings, and prints the table of imitation in docs/benchmarks.md.

    python -m benchmarks.imitation [--data FOLDER] [--jobs N] [WORD ...]

Rows that need other libraries' files of demonstrations are run if --data names their folder.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import tenon
from benchmarks import experts
from benchmarks.scores import arguments, report
from examples import cells

FILES = {
    "stable-baselines/expert_cartpole.npz": "CartPole-v1",
    "stable-baselines/expert_pendulum.npz": "Pendulum-v1",
    "imitation/pendulum_0_final.npz": "Pendulum-v1",
}
STEPS = {"ppo": 200_000, "trpo": 200_000, "sac": 50_000, "dqn": 50_000}


class Task(NamedTuple):
    description: str
    env: Any
    expert: Callable
    algorithm: Callable
    steps: int
    seeds: int = 3
    measure: Callable = experts.scaled_return
    digits: int = 2


def gail(learner, description, env, expert, **others):
    algorithm, title = partial(tenon.GAIL, learner=learner), f"GAIL with {learner.upper()}"
    return Task(f"{title}, {description}", env, expert, algorithm, STEPS[learner])._replace(
        **others
    )


def on_file(name, episodes):
    description = f"{f'the first {episodes}' if episodes else 'all'} of `{name}`"
    expert = experts.from_file(name, episodes)
    yield Task(f"BC, {description}", FILES[name], expert, tenon.BC, 1_000_000)
    yield gail("ppo", description, FILES[name], expert, steps=300_000)


TASKS = [
    *(task for name in FILES for episodes in (None, 5) for task in on_file(name, episodes)),
    gail("trpo", "CartPole in 324 cells, 5 scripted episodes", cells.make, experts.in_cells),
    *(gail(x, "Acrobot-v1, 10 scripted episodes", "Acrobot-v1", experts.swinging) for x in STEPS),
    *(
        gail(
            learner,
            "CartPole-v1, always left: the share of sampled actions that are left",
            "CartPole-v1",
            experts.pushing_left,
            steps=50_000,
            measure=experts.share_of_left,
        )
        for learner in STEPS
    ),
    gail(
        "ppo", "Hopper-v5, 10 episodes of PPO", "Hopper-v5", experts.hopping, steps=10**6, seeds=1
    ),
]


def score(folder, job):
    index, seed = job
    task = TASKS[index]
    demonstrations = task.expert(folder)
    warnings.filterwarnings("ignore", ".* don't say how they ended")
    with tenon.Agent(task.env, task.algorithm(demonstrations), seed=seed) as agent:
        return task.measure(agent.learn(task.steps), task.env, demonstrations)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--data")
    given = parser.parse_args()
    tasks = {
        i: task for i, task in enumerate(TASKS) if given.data or ".npz" not in task.description
    }
    report(tasks, partial(score, given.data), given)


if __name__ == "__main__":
    main()
