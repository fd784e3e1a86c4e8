"""Checks Tenon on a GPU, and times it beside the CPU, in under ten minutes.

python -m benchmarks.gpu [--rehearse]

Each part runs in a process of its own, so that one's fault or hang leaves the others their turn.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tenon
from benchmarks.speed import row, table

ALGORITHMS = ("PPO", "A2C", "TRPO", "SAC", "TD3", "DQN")
WIDTHS = (64, 256, 512, 1024)
SCREEN = spaces.Box(0, 255, (4, 84, 84), np.uint8)
MIXED = spaces.Dict(x=spaces.Box(-1, 1, (3,)), image=spaces.Box(0, 255, (16, 16, 3), np.uint8))
ACTIONS = spaces.Dict(choice=spaces.Discrete(3), amount=spaces.Box(-1, 1, (2,)))


class Noise(gym.Env):
    """Steps that cost nearly nothing, so that Tenon's own time shows."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)
        self.shown = [observation_space.sample() for _ in range(16)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.shown[0], {}

    def step(self, action):
        draw = self.np_random.integers(len(self.shown))
        return self.shown[draw], draw / 16, draw == 0, False, {}


def agent(observations, actions, algorithm, **options):
    return tenon.Agent(lambda: Noise(observations, actions), algorithm, progress=False, **options)


def weights(agent):
    import jax

    (seat,) = agent._run.seating.learning
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(seat.policy)])


def keep_off_the_cpu():
    from tenon.runtime import devices

    devices._MOST_PRODUCTS_ON_THE_CPU = 0


def grid(name, folder):
    """It trains, resumes to the same weights, and leaves a checkpoint for the other device."""
    keep_off_the_cpu()
    sizes = {"warmup_steps": 448, "batch_size": 32} if name in ALGORITHMS[3:] else {}
    memory = {"memory": "gru"} if name in ("PPO", "SAC") else {}
    algorithm = getattr(tenon, name)(hidden=(32,), rollout_steps=32, **sizes, **memory)
    trained = agent(MIXED, ACTIONS, algorithm).learn(512)
    trained.save(file := Path(folder, f"{name}.tenon"))
    answer = trained.inspect(Noise(MIXED, ACTIONS).shown[1])["value"]
    resumed = tenon.load(file, env=lambda: Noise(MIXED, ACTIONS), progress=False)
    np.testing.assert_array_equal(weights(resumed.learn(1)), weights(trained.learn(1)))
    return float(answer)


def move(name, folder):
    """Takes up the other device's checkpoint, and leaves its own in that place."""
    keep_off_the_cpu()
    file = Path(folder, f"{name}.tenon")
    loaded = tenon.load(file, env=lambda: Noise(MIXED, ACTIONS), progress=False)
    answer = loaded.inspect(Noise(MIXED, ACTIONS).shown[1])["value"]
    loaded.learn(1).save(file)
    return float(answer)


def rate(runner, warm_up, seconds=3.0):
    before, began = runner.learn(warm_up).steps, time.perf_counter()
    runner.learn(1e8, callback=lambda _: time.perf_counter() < began + seconds)
    return (runner.steps - before) / (time.perf_counter() - began)


def speed(work):
    from tenon.settings.config import read_config
    from tenon.training.waiting import RECIPE

    keep_off_the_cpu()
    if work == "jax":
        env = "tenon/JaxCartPole-v0"
        return rate(tenon.Agent(env, tenon.PPO(), num_envs=4096, progress=False), 2**17)
    if work == "atari":
        return rate(agent(SCREEN, spaces.Discrete(6), tenon.PPO()), 1)
    recipe = read_config(RECIPE)
    algorithm = getattr(tenon, recipe.pop("alg").upper())(**recipe)
    return rate(agent(spaces.Box(-1, 1, (17,)), spaces.Box(-1, 1, (6,)), algorithm), 1024)


def replay(place):
    """With the large batches that many copies call for."""
    from tenon.learners import device_replay

    if place == "host":
        device_replay._MOST_BYTES = 0
    settings = tenon.SAC(batch_size=2048, updates_per_step=1 / 256, hidden=(256, 256))
    return rate(tenon.Agent("tenon/JaxPendulum-v0", settings, num_envs=1024, progress=False), 8192)


def seeds(way):
    """Steps a second of a whole study."""
    from tenon.cli.main import main

    line = "train --env tenon/JaxCartPole-v0 --num-envs 256 --steps 2e5 --seeds 0-7 --quiet"
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        if main([*line.split(), "--out", folder, *["--jobs", "4"] * (way == "apart")]):
            sys.exit(1)
        return 8 * 2e5 / (time.perf_counter() - began)


def sizes():
    """For each width, the multiplications of a forward pass, and the seconds that it takes."""
    from tenon.replay.trajectory import View

    keep_off_the_cpu()
    results = {"acting": [], "updating": []}
    for width in WIDTHS:
        settings = tenon.DQN(hidden=(width, width), warmup_steps=128)
        runner = agent(spaces.Box(-1, 1, (17,)), spaces.Discrete(6), settings)
        (seat,), view = runner._run.seating.learning, View((np.zeros((64, 17), np.float32),), None)
        seconds = 1 / (rate(runner, 512, 1.0) * runner.algorithm.updates_per_step)
        results["updating"].append([runner._run.trainer.products_per_update, seconds])
        act = seat.player(deterministic=True).behaviour
        began = (act(view, None), time.perf_counter())[1]
        for _ in range(200):
            act(view, None)
        seconds = (time.perf_counter() - began) / 200
        results["acting"].append([64 * seat.policy.actor.products, seconds])
    return results


def serve(device, part, *arguments):
    import jax

    if device == "stand-in":
        jax.config.update("jax_num_cpu_devices", 2)
        import tenon.runtime  # noqa: F401  It chooses how JAX dispatches.

        jax.config.update("jax_default_device", jax.devices()[1])
    parts = {each.__name__: each for each in (grid, move, speed, replay, seeds, sizes)}
    print(json.dumps(parts[part](*arguments)))


class Runs:
    def __init__(self, accelerator, seconds):
        self.accelerator, self.deadline, self.failures = accelerator, time.time() + seconds, []

    def start(self, device, part, *arguments):
        variables = os.environ | {"JAX_PLATFORMS": "cuda,cpu" if device == "gpu" else "cpu"}
        if part == "grid":
            flags = variables.get("XLA_FLAGS", "")
            variables["XLA_FLAGS"] = f"{flags} --xla_gpu_deterministic_ops=true".strip()
        command = [sys.executable, "-m", "benchmarks.gpu", "--serve", device, part, *arguments]
        return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)

    def result(self, process):
        """None if it has failed, or if the time is up."""
        try:
            output, _ = process.communicate(timeout=max(self.deadline - time.time(), 0))
        except subprocess.TimeoutExpired:
            process.kill()
            output, _ = process.communicate()
        if process.returncode:
            self.failures.append(" ".join(process.args[4:]))
            return None
        return json.loads(output.splitlines()[-1])

    def on_both(self, *work):
        return [self.result(self.start(x, *work)) for x in ("cpu", self.accelerator)]


def check(runs, names):
    table("Algorithm", "Resumes exactly", "The CPU agrees, and trains on", "It moves back")
    with tempfile.TemporaryDirectory() as folder:

        def at_once(device, part):
            return list(map(runs.result, [runs.start(device, part, x, folder) for x in names]))

        stages = (runs.accelerator, "grid"), ("cpu", "move"), (runs.accelerator, "move")
        for name, *values in zip(names, *itertools.starmap(at_once, stages), strict=True):
            # The value that it expects, loosely enough for TF32.
            agrees = None not in values[:2] and np.isclose(*values[:2], rtol=0.02, atol=1e-3)
            verdicts = values[0] is not None, agrees, values[2] is not None
            runs.failures += [name] * (not all(verdicts))
            row(name, *("yes" if each else "NO" for each in verdicts))


def time_the_work(runs):
    table("Work", "Steps a second on the CPU", "On the GPU", "Ratio")
    for work, title in (
        ("jax", "PPO, tenon/JaxCartPole-v0, 4,096 copies"),
        ("recipe", "The recipe for slow simulators"),
        ("atari", "PPO with the Atari network"),
    ):
        if None not in (rates := runs.on_both("speed", work)):
            row(title, *map("{:,.0f}".format, rates), f"{rates[1] / rates[0]:.1f}")


def time_what_only_a_gpu_gets(runs):
    table("On the GPU", "Steps a second without", "With", "Ratio")
    for title, part, ways in (
        ("Replay's observations on the device", "replay", ("host", "device")),
        ("Eight seeds as one program", "seeds", ("apart", "together")),
    ):
        if None not in (
            rates := [runs.result(runs.start(runs.accelerator, part, x)) for x in ways]
        ):
            row(title, *map("{:,.0f}".format, rates), f"{rates[1] / rates[0]:.1f}")


def find_the_threshold(runs):
    if None in (results := runs.on_both("sizes")):
        return
    for work in results[0]:
        table(f"Multiplications, {work}", "CPU (ms)", "GPU (ms)")
        pays_from = None
        for (size, cpu), (_, gpu) in zip(*(each[work] for each in results), strict=True):
            row(f"{size:,}", f"{1e3 * cpu:.3f}", f"{1e3 * gpu:.3f}")
            pays_from = (pays_from or size) if gpu < cpu else None
        print(f"\nFor {work}, the GPU pays", f"from {pays_from:,}." if pays_from else "at no size.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="with a second CPU device instead")
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    parser.add_argument("--serve", nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        return serve(*given.serve)
    runs = Runs("stand-in", 3600) if given.rehearse else Runs("gpu", 540)
    probe = [sys.executable, "-c", "import jax; print(jax.devices('gpu')[0].device_kind)"]
    if not given.rehearse and subprocess.run(probe, stderr=subprocess.DEVNULL).returncode:
        sys.exit("JAX finds no GPU. Install the cuda extra, or pass --rehearse.")
    check(runs, given.algorithms)
    time_the_work(runs)
    find_the_threshold(runs)
    time_what_only_a_gpu_gets(runs)
    if runs.failures:
        sys.exit(f"Failed, or out of time: {'; '.join(runs.failures)}")
    return None


if __name__ == "__main__":
    main()
