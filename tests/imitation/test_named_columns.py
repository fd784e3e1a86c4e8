"""`start_from` matches a table's columns by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tenon
from tenon import TenonError
from tests.support import learners

RNG, ROWS = np.random.default_rng(0), 400
# Their scales differ, so that a column with another's statistics shows.
TABLE = pd.DataFrame(
    {
        "flow": RNG.normal(5, 1, ROWS),
        "temp": RNG.normal(300, 20, ROWS),
        "humidity": RNG.normal(-40, 3, ROWS),
        "mode": RNG.choice(["a", "b", "c"], ROWS),
        "shift": RNG.choice(["day", "night"], ROWS),
        "fan": RNG.uniform(-3, -1, ROWS),
    }
).assign(
    valve=lambda x: 10 * x.flow + 5 * (x["mode"] == "a"),
    heat=lambda x: x.temp / 100 + (x["shift"] == "day"),
    pay=lambda x: -x.flow,
)
SEEN, SET = ["flow", "temp"], ["valve", "heat"]
WORDS = {"mode": ["a", "b", "c"], "shift": ["day", "night"]}


def log(observations=SEEN, actions=SET, table=TABLE, **options):
    return tenon.Demonstrations.from_table(
        table, observations=observations, actions=actions, reward="pay", quiet=True, **options
    )


def clone(data, start_from=None, **settings):
    algorithm = tenon.BC(data, hidden=(8,), held_out=None, patience=None, **settings)
    return tenon.Agent(data.spaces, algorithm, start_from=start_from)


def decisions(agent, observations, actions, table=TABLE):
    """What the agent sets each column to, over the table's first rows."""
    coded = table[:6].assign(**{x: table[x][:6].map(WORDS[x].index) for x in WORDS})
    agent.reset()
    rows = [agent.act(row) for row in coded[observations].to_numpy()]
    return pd.DataFrame(np.reshape(rows, (6, -1)), columns=np.ravel(actions))


@pytest.fixture(scope="module")
def source():
    return clone(log()).learn(1)


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (["flow", "humidity", "temp"], SET),
        (["temp", "flow"], SET),
        (SEEN, ["heat", "valve"]),
        (["humidity", "temp", "flow"], ["fan", "heat", "valve"]),
        (SEEN, "heat"),
    ],
    ids=str,
)
def test_the_new_agent_at_first_sets_each_column_as_the_old_one_did(source, observations, actions):
    agent = clone(log(observations, actions), source)
    old, new = decisions(source, SEEN, SET), decisions(agent, observations, actions)
    shared = old.columns.intersection(new.columns)
    assert (old.std() > 0.01).all()
    assert_allclose(new[shared], old[shared], rtol=1e-4)


def test_a_column_in_a_dropped_ones_place_starts_afresh_with_statistics_of_its_own(source, capsys):
    seen = ["humidity", "temp"]
    agent = clone(log(seen), source)
    assert "matched by name" in capsys.readouterr().out
    (old,), (new,) = (learners(x)[0].policy.observations.leaves for x in (source, agent))
    # The old agent, with a flow at its mean, which it is shown as 0.
    calm = TABLE.assign(flow=float(old.moments.mean[0, 0]))
    assert_allclose(decisions(agent, seen, SET), decisions(source, SEEN, SET, calm), rtol=1e-4)
    assert_allclose(new.moments.mean[0], TABLE[seen].mean(), rtol=0.01)
    assert_allclose(new.moments.spread, TABLE[seen].std(), rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "settings"),
    [
        (SEEN, ["temp", "humidity", "flow"], {"frame_stack": 3}),
        (SEEN, ["temp", "humidity", "flow"], {"memory": "gru"}),
        (SEEN, ["temp", "humidity", "flow"], {"normalize_observations": False}),
        ("temp", ["flow", "temp"], {}),
        (["mode", "shift"], ["shift", "mode"], {}),
    ],
    ids=str,
)
def test_so_are_stacks_memories_scalars_and_choices(old, new, settings):
    def read(columns):
        return log(columns, choices={x: WORDS[x] for x in WORDS if x in columns} or None)

    source = clone(read(old), **settings).learn(1)
    agent = clone(read(new), source, **settings)
    # A memory's input is shortened by its length, to which a new column adds a little.
    assert_allclose(decisions(agent, new, SET), decisions(source, old, SET), rtol=1e-3)


def test_names_come_from_the_spaces_or_from_data_in_a_file(source):
    seen, old = ["temp", "flow"], decisions(source, SEEN, SET)
    data = log(seen)
    data.save("log.npz")
    source.save("old.tenon")
    unnamed = tenon.Spaces(data.spaces.observation_space, data.spaces.action_space)
    for spaces, algorithm in ((data.spaces, tenon.PPO()), (unnamed, tenon.BC("log.npz"))):
        agent = tenon.Agent(spaces, algorithm, start_from="old.tenon")
        assert_allclose(decisions(agent, seen, SET), old, rtol=1e-4)


def test_another_sites_names_go_by_position(source):
    site = TABLE.rename(columns={"flow": "FI1", "temp": "TI1"})
    agent = clone(log(["FI1", "TI1"], table=site), source)
    assert_allclose(decisions(agent, SEEN, SET), decisions(source, SEEN, SET), rtol=1e-5)


def test_a_larger_vector_without_names_gets_none_of_the_old_ones(source, capsys):
    spaces = log(["flow", "temp", "humidity"]).spaces
    unnamed = tenon.Spaces(spaces.observation_space, spaces.action_space)
    agent = tenon.Agent(unnamed, tenon.PPO(), start_from=source)
    assert "matched by position" in capsys.readouterr().out
    assert learners(agent)[0].interface.table.columns == {"action": SET}


@pytest.mark.parametrize("seen", [["temp", "flow"], ["temp", "humidity"]], ids=str)
def test_an_agent_refuses_its_own_columns_in_other_places(source, seen):
    source.save("old.tenon")
    with pytest.raises(TenonError, match="first order, or pass the agent as start_from"):
        tenon.load("old.tenon", settings={"demonstrations": log(seen)}).learn(1)
    with pytest.raises(TenonError, match="first order"):
        tenon.load("old.tenon", env=log(seen).spaces)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tenon.TenonWarning")  # The logged actions never vary.
def test_an_offline_agent_from_a_narrow_log_goes_on_in_another_order():
    table, seen = TABLE.assign(valve=10 * TABLE.flow, heat=TABLE.temp / 100), ["temp", "flow"]
    old, new = log(table=table), log(seen, table=table)
    source = tenon.Agent(old.spaces, tenon.TD3(data=old, hidden=(16,))).learn(1)
    agent = tenon.Agent(new.spaces, tenon.TD3(data=new), start_from=source)
    assert_allclose(decisions(agent, seen, SET), decisions(source, SEEN, SET), rtol=0.02)
