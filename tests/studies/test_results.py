"""A study over several tasks: its statistics, its tables and figures, and running it in Python."""

import csv
import json
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import examples
import tenon
from examples.own_addition import Foresight
from examples.own_algorithm import GentlePPO
from tenon.cli.given import Given
from tenon.envs.own_reward import leaving_the_reward
from tenon.envs.wrapping import wrapped, wrappers_of
from tenon.errors import TenonError, TenonWarning
from tenon.studies import names, statistics
from tests import recorded
from tests.support import command, learners, small, weights

RLIABLE = recorded.read("rliable.json")


def finished(folder, scores, **config):
    """Writes a study's folder as training would leave it. Each method has `[seed, task]` scores."""
    seeds, tasks = np.shape(next(iter(scores.values())))
    grid = {"method": [{"name": x} for x in scores], "env": [f"Task-{n}" for n in range(tasks)]}
    (folder := Path(folder)).mkdir()
    config = {"steps": 20, "seeds": list(range(seeds)), "grid": grid} | config
    (folder / "study.toml").write_text(tomli_w.dumps(config))
    values = np.transpose(list(scores.values()), (0, 2, 1)).ravel()
    for run, value in zip(names.runs_of(folder)[0], values.tolist(), strict=True):
        (own := folder / run.name).mkdir(parents=True)
        (own / "score.json").write_text(json.dumps({"steps": config["steps"], "return": value}))
        # Tenon chooses other defaults on each task, which must not split a method.
        chosen = {"env": run.task, "hidden": run.task + run.method, "seed": int(run.name[-1])}
        (own / "settings.toml").write_text(tomli_w.dumps(chosen))
        rows = ({"steps": n, "episode_return": value * n / 20} for n in (10, 20))
        (own / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def test_the_statistics_are_rliables():
    returns = {x: 100 * np.array(scores) - 50 for x, scores in RLIABLE["scores"].items()}
    references = {f"Task-{n}": (-50, 50) for n in range(5)}
    results = tenon.Results(finished("study", returns), normalize=references)

    def assert_agree(ours, theirs, noise):
        assert_allclose(np.array(ours)[0], np.array(theirs)[0], atol=1e-9)
        assert_allclose(ours, theirs, atol=noise)

    for method in returns:
        ours = np.transpose(list(results.aggregates[method].values()))
        assert_agree(ours, np.transpose(RLIABLE["aggregates"][method]), 0.015)
        above = partial(statistics.profile, thresholds=np.array(RLIABLE["thresholds"]))
        ours = statistics.bootstrapped(above, results.scores(method))
        assert_agree(ours, RLIABLE["profiles"][method], 1.01 / 35)
    assert_agree(results.improvements["B", "A"], RLIABLE["improvement"], 0.01)
    assert results.improvements["A", "B"].low + results.improvements[
        "B", "A"
    ].high == pytest.approx(1)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(-9, 9), min_size=2, max_size=6), min_size=1, max_size=4))
def test_a_method_is_as_good_as_itself_and_worse_than_a_better_one(tasks):
    scores = [np.array(task, float) for task in tasks]
    better = [task + 19 for task in scores]
    assert statistics.improvement(scores, scores) == 0.5
    assert (statistics.improvement(better, scores), statistics.improvement(scores, better)) == (
        1,
        0,
    )
    assert statistics.iqm(better) == pytest.approx(statistics.iqm(scores) + 19)


SCORES = {"PPO": [[0, 10], [2, 30]], "=50% $_x$": [[4, 50], [4, 20]]}


def test_the_command_writes_every_format_and_keeps_text_as_text(capsys):
    finished("study", SCORES)
    assert not command("compare study --out r.csv r.tex r.svg r.pdf")
    shown = " ".join(capsys.readouterr().out.split())
    # The normalized scores are 0, 0.5, 0 and 0.5, and then 1, 1, 1 and 0.25.
    assert "PPO 0.25 [0.00, 0.50]" in shown
    assert "=50% $_x$ PPO 0.88 [0.50, 1.00]" in shown
    rows = {tuple(x[:3]): x[3:] for x in csv.reader(Path("r.csv").read_text().splitlines())}
    assert rows["IQM", "'=50% $_x$", ""][0] == "1.0"
    assert rows["reference", "", "Task-1"] == ["", "10.0", "50.0", ""]
    assert rows["return", "PPO", "Task-1"] == ["30.0", "", "", "1"]
    assert r"=50\% \$\_x\$ & 1.00 {[}" in Path("r.tex").read_text()
    assert "=50% $_x$" in {x.text for x in ElementTree.parse("r.svg").iterfind(".//{*}text")}
    assert b"/Type3" not in Path("r.pdf").read_bytes()
    assert not command("compare study --normalize Task-0=-4,4 Task-1=0,100")
    assert "-4 and 4" in capsys.readouterr().out


def test_a_plot_has_a_panel_for_each_task_and_a_colour_for_each_method():
    figure = tenon.plot(finished("study", SCORES), out="curves.pdf")
    assert [x.get_title("left") for x in figure.axes] == ["Task-0", "Task-1"]
    assert {x.get_ylabel() for x in figure.axes} == {"training return"}
    first, second = ([line.get_color() for line in x.lines] for x in figure.axes)
    assert first == second
    assert len(set(first)) == len(figure.legends[0].texts) == 2
    assert [line.get_ydata()[-1] for line in figure.axes[1].lines] == [20, 35]
    assert Path("curves.pdf").read_bytes().startswith(b"%PDF")


def test_studies_are_joined_and_what_would_mislead_is_said():
    first, second = (finished(x, {"PPO": SCORES["PPO"]}) for x in "ab")
    assert tenon.Results({"old": first, "new": second}).improvements["old", "new"].value == 0.5
    with pytest.raises(TenonError, match="both have a method called PPO"):
        tenon.Results([first, second])
    with pytest.raises(TenonError, match="lacks the task 'Task-1'"):
        tenon.Results(first, normalize={"Task-0": (0, 1)})
    with pytest.warns(TenonWarning, match=r"trained for \[20, 40\] steps"):
        tenon.Results([first, finished("c", {"long": SCORES["PPO"]}, steps=40)])
    one, other = (first / x.name / "score.json" for x in names.runs_of(first)[0][:2])
    one.unlink()
    with pytest.warns(TenonWarning, match="1 of 4 runs have failed"):
        assert tenon.Results(first).returns["PPO"] == {"Task-0": [2], "Task-1": [10, 30]}
    other.unlink()
    with pytest.warns(TenonWarning), pytest.raises(TenonError, match="no finished run on Task-0"):
        tenon.Results(first)


def test_a_study_runs_from_python_with_the_scripts_own_code(capsys):
    def short():
        return gymnasium.make("CartPole-v1", max_episode_steps=20)

    methods = {"plain": small("PPO"), "mine": small("PPO", addition=Foresight)}
    run = partial(tenon.study, ["CartPole-v1", short], steps=256, seeds=[3], out="study", jobs=1)
    results = run(methods)
    assert (results.methods, results.tasks) == (["plain", "mine"], ["CartPole-v1", "short"])
    alone = tenon.Agent(short, methods["mine"], seed=3).learn(256)
    assert_array_equal(
        weights(tenon.load(Path("study", names.runs_of(Path("study"))[0][-1].name))), weights(alone)
    )
    assert results.returns["mine"]["short"] == [alone.evaluate(seed=0).mean]

    assert run(methods, resume=True).returns == results.returns
    with pytest.raises(TenonError, match="resume=True"):
        run(methods)
    with pytest.raises(TenonError, match="the method mine's addition was"):
        run(methods | {"mine": small("PPO", gamma=0.5)}, resume=True)
    with pytest.raises(TenonError, match="takes one algorithm"):
        run(tenon.RandomPlayer())
    assert command("train --config study/study.toml --out study --resume")
    assert "came from the script" in capsys.readouterr().err


@pytest.mark.slow
def test_an_own_algorithm_is_a_method_and_resumes():
    mine = GentlePPO(gentleness=0.5, rollout_steps=16, epochs=1)
    run = partial(tenon.study, "Pendulum-v1", mine, seeds=[0], out="study", jobs=1)
    assert run(steps=128).methods == ["GentlePPO"]
    run(steps=256, resume=True)
    resumed = tenon.load("study/seed-0", parts={"algorithm": GentlePPO})
    assert (resumed.steps, learners(resumed)[0].settings.gentleness) == (256, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("alg", ["own_algorithm.py:GentlePPO", "own_off_policy.py:REDQ"])
def test_the_commands_take_an_own_algorithm(alg, capsys):
    named = f"--alg {Path(examples.__path__[0], alg)} --env Pendulum-v1 --steps 256 --quiet"
    assert not command(f"train {named} --out run")
    assert not command(f"train {named} --out run --resume")
    assert not command(f"tune {named} --trials 2 --seeds 1 --episodes 1 --jobs 1 --out search")
    assert not command("train --config search/best.toml --out best")
    Path("own.toml").write_text("gentlenes = 1")
    assert command(f"train {named} --config own.toml")
    assert "no setting 'gentlenes'" in capsys.readouterr().err


def test_a_method_that_pays_itself_is_scored_on_the_tasks_own_reward():
    def lavish(env):
        return gymnasium.wrappers.TransformReward(env, lambda x: 100 * x)

    options = {"steps": 128, "seeds": [0], "out": "study", "jobs": 1}
    run = partial(tenon.study, "CartPole-v1", small("PPO"), grid={"wrappers": [[], [lavish]]})
    results = run(**options)
    assert "gives no intervals" in str(results)
    folder = Path("study", names.runs_of(Path("study"))[0][1].name)
    paid = tenon.load(folder, wrappers=[lavish]).evaluate(seed=0).mean
    assert results.returns["PPO, wrappers=lavish"] == {"CartPole-v1": [pytest.approx(paid / 100)]}
    with pytest.warns(TenonWarning, match="different wrappers"):
        tenon.plot("study")

    (folder / "score.json").write_text(json.dumps({"steps": 128, "return": paid}))
    assert run(**options, resume=True).returns == results.returns


def test_the_own_reward_adds_up_over_skipped_steps():
    skipping = partial(gymnasium.wrappers.MaxAndSkipObservation, skip=3)
    clipping = partial(gymnasium.wrappers.ClipReward, max_reward=0.5)
    wrappers = leaving_the_reward(wrappers_of([skipping, clipping]))
    (env := wrapped(gymnasium.make("CartPole-v1"), wrappers, "")).reset(seed=0)
    assert [env.step(x)[1] for x in (0, 1)] == [3, 3]


def test_a_scripts_objects_are_named_by_what_they_are_and_not_by_their_order():
    def maker(g):
        def make():
            return gymnasium.make("Pendulum-v1", g=g)

        return make

    objects = [
        *(partial(gymnasium.make, g=g) for g in (9.8, -9.8)),
        *(partial(gymnasium.make, name) for name in ("CartPole-v1", "Acrobot-v1")),
        *(maker(g) for g in (1, np.ones(3), np.zeros(3))),
        *(lambda g=g: maker(g)() for g in (1, 2)),
        lambda: gymnasium.make("CartPole-v1"),
        lambda: gymnasium.make("Acrobot-v1"),
    ]
    named = Given().plain(objects)
    assert named[::-1] == Given().plain(objects[::-1])
    assert len(set(map(names.short, named))) == len(objects)
    assert named[:2] == ["python:make_g_9p8", "python:make_g_m9p8"]
    assert len(set(Given().plain([maker(1), maker(1)]))) == 1
    first, second = (Given().environment(maker(g), "light") for g in (1, 2))
    assert (first != second, names.short(first)) == (True, "light")
    with pytest.raises(TenonError, match="both be called Plant"):
        Given().plain([type("Plant", (), {"g": g}) for g in (1, 2)])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*the critic has predicted")
def test_a_search_runs_from_python():
    def short():
        return gymnasium.make("CartPole-v1", max_episode_steps=20)

    asked, search = small("PPO", addition=Foresight), {"gamma": [0.5, 0.9]}
    best = tenon.tune(short, asked, steps=512, trials=2, seeds=[1], search=search, out="search")
    assert best.addition.value is Foresight
    assert best.rollout_steps == asked.rollout_steps
    tenon.Agent(short, best).learn(1)
