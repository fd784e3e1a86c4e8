"""Requests mean what they show, and one table of rules resolves them.

`python -m tests.resolving.test_requests` writes that table into docs/defaults.md.
"""

import dataclasses
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import tenon
from tenon import Agent, Linear
from tenon.resolving.rules import FOR_THE_TASK, FROM_OTHER_SETTINGS, Computed
from tenon.settings import ALGORITHMS
from tenon.settings.declaring import by_name, declared_in, request_of
from tenon.training.progress import summary
from tests.support import command, small

PAGE = Path(__file__).parents[2] / "docs/defaults.md"
RULES = (*FOR_THE_TASK, *FROM_OTHER_SETTINGS)
HEADER = "| When | For | Tenon chooses |\n| --- | --- | --- |\n"


def kinds_of(rule):
    return [kind for kind in ALGORITHMS.values() if issubclass(kind, rule.algorithms)]


def table():
    def row(rule):
        names = [kind.__name__ for kind in kinds_of(rule)]
        who = "all" if len(names) >= len(ALGORITHMS) - 1 else ", ".join(names)
        values = rule.values
        listed = () if isinstance(values, Computed) else values.items()
        what = (
            ", ".join(
                f"`{x}={str(y).replace('linear', 'Linear') if not isinstance(y, str) else repr(y)}`"
                for x, y in listed
            )
            or values.description
        )
        when = "always" if rule.case.reason.startswith("of ") else rule.case.reason
        return f"| {when[0].upper()}{when[1:]} | {who} | {what} |\n"

    return HEADER + "".join(map(row, RULES))


def test_the_docs_table_is_the_rules():
    assert PAGE.read_text("utf-8").endswith(table()), __doc__


@pytest.mark.parametrize("rule", [x for x in RULES if not isinstance(x.values, Computed)])
def test_a_rule_gives_only_settings_that_are_auto(rule):
    defaults = [
        {x.name: x.default for x in declared_in(kind)} for kind in [*kinds_of(rule), tenon.GAIL]
    ]
    for name in rule.values:
        assert {each[name] for each in defaults if name in each} == {"auto"}


def test_requests_that_train_differently_differ():
    usual, given = tenon.PPO(), tenon.PPO(activation="tanh")
    assert usual != given
    assert "activation='auto'" in repr(usual)
    assert [Agent("CartPole-v1", x).algorithm.activation for x in (usual, given)] == [
        "relu",
        "tanh",
    ]


def test_a_request_is_its_fields():
    request = tenon.PPO(activation="tanh", gamma=0.9)
    copy = tenon.PPO(**dataclasses.asdict(request))
    assert vars(request).keys() == {each.name for each in dataclasses.fields(request)}
    assert Agent("CartPole-v1", copy).algorithm == Agent("CartPole-v1", request).algorithm


@pytest.mark.parametrize("name", ["PPO", "TRPO", "A2C", "SAC", "TD3", "DQN"])
def test_what_was_chosen_for_one_task_doesnt_bind_the_next(name):
    request = getattr(tenon, name)(gamma=0.9)
    first = Agent("CartPole-v1", request)
    first.save("first.tenon")
    for chosen in (first.algorithm, tenon.load("first.tenon").algorithm):
        assert "auto" not in by_name(chosen).values()
        assert request_of(chosen) == request
        second = Agent("Pendulum-v1", chosen, num_envs=2).algorithm
        assert second == Agent("Pendulum-v1", request, num_envs=2).algorithm


def test_a_chosen_value_that_the_user_changes_is_theirs():
    changed = replace(Agent("CartPole-v1", tenon.PPO()).algorithm, activation="tanh")
    assert request_of(changed) == tenon.PPO(activation="tanh")


@pytest.mark.parametrize("size", [64, 128, 256])
def test_so_is_one_that_the_user_passes_again(size):
    chosen = Agent("CartPole-v1", tenon.PPO()).algorithm
    assert (chosen.minibatch_size, "minibatch_size" in chosen.chosen) == (128, True)
    request = replace(chosen, memory="gru", minibatch_size=size)
    assert "minibatch_size" not in request.chosen
    assert Agent("CartPole-v1", request).algorithm.minibatch_size == size


def test_what_was_chosen_for_data_goes_with_it():
    log = Agent("CartPole-v1", tenon.RandomPlayer()).record(2)
    chosen = Agent("CartPole-v1", tenon.DQN(data=log)).algorithm
    assert request_of(replace(chosen, data=None)) == tenon.DQN()


def test_gails_learner_is_resolved_afresh_too():
    episodes = Agent("CartPole-v1", tenon.RandomPlayer()).record(2)
    request = tenon.GAIL(episodes, learner=tenon.SAC(gamma=0.9))
    chosen = Agent("CartPole-v1", request).algorithm
    assert (chosen.learner.discrete_entropy, chosen.gradient_penalty) == (0.1, 1)
    assert request_of(chosen) == request


def test_the_summary_gives_what_was_changed_and_what_was_chosen_with_its_reason():
    lines = summary(Agent("CartPole-v1", tenon.PPO(gamma=0.9))._run).splitlines()[3:]
    assert " ".join(" ".join(lines).split()) == (
        "gamma=0.9 learning_rate=linear(0.001,0.0001) max_grad_norm=10.0 activation=relu "
        "actor_layer_norm=True max_kl=0.05 rollout_steps=128 minibatch_size=128, because the task "
        "is low-dimensional curiosity=when_needed, because it learns from scratch in a simulator, "
        "alone and without limits"
    )


def lengths(calls, **settings):
    """Returns the learning rate's length after each call. A rollout has 64 steps."""
    agent = Agent(
        "CartPole-v1",
        small("PPO", rollout_steps=8, **{"learning_rate": "auto"} | settings),
        num_envs=8,
    )
    return [agent.learn(steps).algorithm.learning_rate.steps for steps in calls], agent


def test_a_longer_call_stretches_the_learning_rate_to_its_own_end():
    found, agent = lengths([64, 640], entropy_bonus=Linear(0.1, 0.01))
    assert found == [64, 704]
    assert agent.algorithm.entropy_bonus.steps == 64
    assert Agent("CartPole-v1", agent.algorithm).learn(128).algorithm.learning_rate.steps == 128


def test_short_calls_expect_as_many_again_and_a_top_up_only_one_more():
    assert lengths([64] * 7)[0] == [64, 128, 320, 320, 320, 704, 704]
    assert lengths([60, 60])[0] == [60, 124]
    assert lengths([640, 64])[0] == [640, 768]


def test_a_length_that_the_user_gave_stays():
    assert lengths([64, 640], learning_rate=Linear(1e-3, 1e-4, 100))[0] == [100, 100]


def test_a_length_that_a_load_gives_stays_though_tenon_chose_the_same():
    agent = lengths([64])[1]
    agent.save("agent.tenon")
    loaded = tenon.load("agent.tenon", settings={"learning_rate": agent.algorithm.learning_rate})
    assert loaded.learn(64).algorithm.learning_rate.steps == 64


def test_one_settings_file_extends_a_run_again_and_again():
    command("train --env CartPole-v1 --rollout-steps 16 --epochs 4 --steps 128 --out run")
    shutil.copy("run/settings.toml", "copy.toml")
    for steps in (256, 512):
        assert command(f"train --config copy.toml --out run --resume --steps {steps}") == 0
    lines = Path("run/metrics.jsonl").read_text().splitlines()
    rates = [json.loads(line)["learning_rate"] for line in lines]
    assert rates == pytest.approx([1e-3, 5.5e-4, 5.5e-4, 3.25e-4])


def test_saving_between_calls_changes_no_length():
    lengths([64] * 2)[1].save("agent.tenon")
    assert tenon.load("agent.tenon").learn(64).algorithm.learning_rate.steps == 320


def test_your_own_loop_after_a_short_call_doesnt_stay_at_the_schedules_end():
    agent = lengths([64])[1]
    agent.explore([0, 0, 0, 0])
    assert agent.algorithm.learning_rate.steps == 100_064


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEADER)[0] + table(), "utf-8")
