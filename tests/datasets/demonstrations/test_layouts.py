"""The layouts of D4RL and d3rlpy, and Minari's three formats."""

import json
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from numpy.testing import assert_equal

from tenon import Demonstrations, TenonError, TenonWarning
from tenon.datasets.demonstrations import columns, limits

PENDULUM = Path(__file__).parents[4] / "shared/data/d3rlpy/pendulum.h5"
NUMBER = spaces.Box(-np.inf, np.inf, (), np.float64)
PICTURE = spaces.Box(0, 255, (32, 40, 3), np.uint8)
MINARI = ["hdf5", "arrow", "parquet"]
FLAT = {
    "observations": [[0.0], [1], [10], [11], [20]],
    "actions": [0, 1, 2, 3, 4],
    "rewards": [1.0, 2, 3, 4, 5],
    "terminals": [0, 0, 0, 1, 0],
    "timeouts": [0, 1, 0, 0, 0],
}


def written(arrays, path="a.h5", **options):
    arrays = {name: values for name, values in arrays.items() if values is not None}
    if str(path).endswith(".npz"):
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w", **options) as file:
            file.update(arrays)
    return path


def by_episode(episodes):
    arrays = {"columns": list(episodes[0]), "num_episodes": len(episodes), "version": "2.1"}
    return arrays | {f"{key}_{i}": x for i, each in enumerate(episodes) for key, x in each.items()}


def buffer(observations, actions, rewards, terminated=False, **flags):
    is_last = np.arange(len(rewards)) == len(rewards) - 1
    usual = {"terminations": is_last & terminated, "truncations": is_last & (not terminated)}
    flags = usual | flags
    return EpisodeBuffer(observations=observations, actions=actions, rewards=rewards, **flags)


def counted(steps=3, **flags):
    return buffer(np.arange(steps + 1.0), np.arange(steps) / 2, np.arange(steps) + 1.0, **flags)


def dataset(form, buffers, observation=NUMBER, action=NUMBER, path="a-v0", jpeg=False):
    (path := Path(path).absolute()).mkdir()
    storage = MinariStorage.new(path / "data", observation, action, None, form, jpeg_encoding=jpeg)
    storage.update_episodes(buffers)
    return path


def known(ends):
    """Returns episodes in which no value comes twice."""
    episodes = []
    for index, (steps, end) in enumerate(ends):
        time = 100.0 * index + np.arange(steps + 1)
        episodes.append(
            {
                "observations": np.stack([time, -time], axis=1).astype("f4"),
                "actions": time[:-1] / 4,
                "rewards": time[:-1] + 0.5,
                "terminated": end in ("terminated", "both"),
            }
        )
    return episodes


@pytest.mark.parametrize(
    "layout", ["mapping", "D4RL", "npz", "no timeouts", "d3rlpy 1", "d3rlpy 2", *MINARI]
)
@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(
    ends=st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from(["terminated", "truncated", "both"])),
        min_size=1,
        max_size=12,
    ),
    has_next=st.booleans(),
    is_cut_off=st.booleans(),
    dtype=st.sampled_from([bool, "f4", "i1"]),
    shape=st.sampled_from([(-1,), (-1, 1)]),
)
def test_known_episodes_are_read_back(layout, ends, has_next, is_cut_off, dtype, shape):
    ends = [*ends[:-1], (ends[-1][0], "unflagged")] if is_cut_off else ends
    whole = known(ends)
    has_next = layout in ("no timeouts", *MINARI) or (has_next and "d3rlpy" not in layout)
    expected = [x if has_next else x | {"observations": x["observations"][:-1]} for x in whole]

    def joined(key, rows=slice(None)):
        return np.concatenate([each[key][rows] for each in whole])

    def flags(*kinds):
        rows = [row == n - 1 and end in kinds for n, end in ends for row in range(n)]
        return np.array(rows, dtype).reshape(shape)

    series = {
        "observations": joined("observations", slice(-1)),
        "next_observations": joined("observations", slice(1, None)) if has_next else None,
        "actions": joined("actions"),
        "rewards": joined("rewards").reshape(shape),
    }
    terminals, timeouts = flags("terminated", "both"), flags("truncated", "both")
    arrays = series | {"terminals": terminals}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.npz" if layout == "npz" else "a")
        if layout in MINARI:
            pair = spaces.Box(-np.inf, np.inf, (2,))
            dataset(layout, [buffer(**each) for each in whole], pair, path=path)
        elif layout == "d3rlpy 2":
            written(by_episode(expected), path)
        elif layout == "d3rlpy 1":
            own = {"discrete_action": False, "version": "1.0"}
            ended = flags("terminated", "truncated", "both")
            written(arrays | own | {"episode_terminals": ended}, path)
        else:
            extras = {"infos/qpos": np.zeros(99), "metadata/algorithm": "SAC"}
            extras["timeouts"] = None if layout == "no timeouts" else timeouts
            written(arrays | extras, path)
        if layout == "mapping":
            loaded = Demonstrations([series | {"terminated": terminals, "truncated": timeouts}])
        else:
            loaded = Demonstrations.load(path)
    assert_equal(list(loaded), expected)


@pytest.mark.skipif(not PENDULUM.exists(), reason="the shared data isn't here")
def test_a_real_file_of_d3rlpy():
    loaded = Demonstrations.load(PENDULUM)
    assert [(len(x["actions"]), x["terminated"]) for x in loaded] == [(199, False)] * 3
    for episode in loaded:
        (cos, sin, speed), torque = episode["observations"].T, episode["actions"][:, 0].clip(-2, 2)
        # Pendulum's own equations show that rows, actions and rewards are in step.
        cost = np.arctan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
        np.testing.assert_allclose(episode["rewards"], -cost, atol=1e-4)
        after = (speed + 0.05 * (15 * sin + 3 * torque)).clip(-8, 8)
        np.testing.assert_allclose(speed[1:], after[:-1], atol=1e-4)


def test_shuffled_rows_keep_their_own_outcomes():
    order = np.array([3, 0, 1, 4, 2])
    arrays = {"observations": order, "next_observations": order + 1, "actions": order}
    loaded = Demonstrations.load(written(arrays | {"rewards": order, "terminals": order == 4}))
    assert [x["observations"].tolist() for x in loaded] == [[3, 4], [0, 1, 2], [4, 5], [2, 3]]
    assert [x["terminated"] for x in loaded] == [False, False, True, False]
    assert loaded.returns == [3, 1, 4, 2]


def test_a_file_that_cannot_show_its_time_limits_says_so():
    with pytest.warns(TenonWarning, match="neither timeouts.*longest episode has 4 steps"):
        assert Demonstrations.load(written(FLAT | {"timeouts": None})).returns == [10, 5]


def test_early_d3rlpy_kept_rewards_a_row_late():
    early = FLAT | {"timeouts": None, "terminals": [0, 1, 0, 0, 1], "discrete_action": True}
    with pytest.warns(TenonWarning, match="moved back"):
        _, last = Demonstrations.load(written(early | {"rewards": [0, 1, 0, 2, 3]}))
    expected = {"observations": [[10], [11], [20]], "actions": [2, 3], "rewards": [2, 3]}
    assert_equal(last, expected | {"terminated": True})
    with pytest.warns(TenonWarning, match="its own row's action"):
        assert Demonstrations.load(written(early)).returns == [3, 12]


@pytest.mark.parametrize("path", ["a.h5", "a.npz"])
def test_a_group_of_observations_is_a_dict(path):
    parts = {"observations": None, "observations/a": range(5), "observations/b/c": range(5, 10)}
    assert Demonstrations.load(written(FLAT | parts, path))[2]["observations"] == [
        {"a": 4, "b": {"c": 9}}
    ]


def test_the_parts_of_a_d3rlpy_observation_are_a_tuple():
    arrays = by_episode([{"actions": [[1]], "rewards": [[2]], "terminated": True}])
    arrays |= {f"observations_0_{part}": [part] for part in range(11)}
    loaded = Demonstrations.load(written(arrays, userblock_size=1024))
    assert loaded[0]["observations"] == [tuple(range(11))]


ONE = by_episode([{"observations": [0], "actions": [1], "rewards": [2], "terminated": True}])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (FLAT | {"terminals": None}, "no layout.*observations, actions, terminals"),
        (FLAT | {"terminals": [0, 0.5, 0, 0, 0]}, r"terminals\[1\] is 0.5"),
        (FLAT | {"timeouts": [0, 0, np.nan, 0, 0]}, r"timeouts\[2\] is nan"),
        (FLAT | {"timeouts": [0, 1]}, r"timeouts has the shape \(2,\), and there are 5"),
        (FLAT | {"timeouts": np.zeros((5, 2))}, r"timeouts has the shape \(5, 2\)"),
        (FLAT | {"rewards": [1, 2]}, "5 actions and 2 rewards"),
        (FLAT | {"rewards": np.zeros((5, 2))}, "one number a step"),
        (FLAT | {"observations": [1, 2]}, "2 observations"),
        (FLAT | {"next_observations": np.zeros(5)}, r"next_observations are of shape \(\)"),
        (FLAT | {"actions": 3}, "actions is .* numbers for each step"),
        (FLAT | {"actions": list("abcde")}, "actions holds no plain numbers"),
        (FLAT | {"actions": h5py.Empty("f")}, "actions holds no plain numbers"),
        ({name: [] for name in FLAT}, "no rows"),
        (FLAT | {"rewards": h5py.ExternalLink("other.h5", "/rewards")}, "holds links"),
        (FLAT | {"rewards": h5py.SoftLink("/actions")}, "holds links"),
        (ONE | {"num_episodes": 2}, "no array 'observations_1'"),
        (ONE | {"num_episodes": 0}, "num_episodes is 0, and it holds more"),
        (ONE | {"terminated_0": [0, 1]}, "terminated_0 is .* one number"),
        (ONE | {"rewards_0": [1, 2]}, "episode 0: It has 1 actions and 2 rewards"),
    ],
)
def test_a_bad_hdf5_file_is_refused(arrays, message):
    with pytest.raises(TenonError, match=f"Can't use a.h5.*{message}"):
        Demonstrations.load(written(arrays))


def test_a_file_that_is_cut_off_or_pickled_is_refused():
    Path("cut.h5").write_bytes(Path(written(FLAT)).read_bytes()[:2000])
    with pytest.raises(TenonError, match=r"damaged.*truncated.*another copy"):
        Demonstrations.load("cut.h5")
    with pytest.raises(TenonError, match="rewards is pickled"):
        Demonstrations.load(written(FLAT | {"rewards": np.ones(5, object)}, "a.npz"))


@pytest.mark.parametrize("kind", ["external", "virtual"])
def test_data_in_another_file_is_refused(kind):
    with h5py.File(written(FLAT | {"rewards": None}), "a") as file:
        if kind == "external":
            file.create_dataset("rewards", (5,), "f8", external=[("other.bin", 0, 40)])
        else:
            layout = h5py.VirtualLayout((5,), "f8")
            layout[:] = h5py.VirtualSource(written(FLAT, "other.h5"), "rewards", (5,))
            file.create_virtual_dataset("rewards", layout)
    with pytest.raises(TenonError, match="holds links"):
        Demonstrations.load("a.h5")


def test_only_what_is_read_counts_toward_the_limit():
    with h5py.File(written(FLAT), "a") as file:
        file.create_dataset("infos/video", (2**20, 2**20), "f8", chunks=True)
    assert Demonstrations.load("a.h5").returns == [3, 7, 5]
    with h5py.File("a.h5", "a") as file:
        file.move("infos/video", "next_observations")
    with pytest.raises(TenonError, match="past the limit"):
        Demonstrations.load("a.h5")


@pytest.mark.parametrize("form", MINARI)
def test_a_dataset_of_every_space_is_read_as_it_was_written(form):
    pair = spaces.Tuple([spaces.Discrete(5, start=-2), spaces.Box(0, 1, (2, 3))])
    action = spaces.Dict(pair=pair, keys=spaces.MultiBinary(3), dials=spaces.MultiDiscrete([2, 9]))
    observation = spaces.Dict(picture=PICTURE, pair=pair, word=spaces.Text(5), number=NUMBER)
    observation.seed(0)
    action.seed(0)
    seen, done = [observation.sample() for _ in range(4)], [action.sample() for _ in range(3)]
    stored = {
        key: [x[key] for x in seen] if key == "word" else columns.of([x[key] for x in seen], key)
        for key in observation
    }
    episode = buffer(stored, columns.of(done, "action"), [1.0, 2, 3], terminated=True)
    loaded = Demonstrations.load(dataset(form, [episode], observation, action))
    expected = {"observations": seen, "actions": done, "rewards": [1, 2, 3], "terminated": True}
    assert_equal(list(loaded), [expected])
    assert loaded.spaces.observation_space == observation


@pytest.mark.parametrize("form", MINARI)
@pytest.mark.parametrize("shape", [(32, 40, 3), (32, 40)])
def test_jpeg_images_are_those_that_minari_reads(form, shape):
    pictures = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
    space = spaces.Box(0, 255, shape, np.uint8)
    path = dataset(form, [buffer(pictures, np.ones(2), np.ones(2))], space, jpeg=True)
    (theirs,) = MinariStorage.read(path / "data").get_episodes([0])
    assert_equal(Demonstrations.load(path)[0]["observations"], theirs["observations"])


@pytest.mark.parametrize("form", MINARI)
def test_a_flag_in_the_middle_of_a_dataset_ends_an_episode(form):
    flags = {"terminations": np.arange(5) == 0, "truncations": np.array([0, 0, 1, 0, 1], bool)}
    loaded = Demonstrations.load(dataset(form, [counted(5, **flags)]))
    assert [x["observations"].tolist() for x in loaded] == [[0], [1, 2], [3, 4, 5]]
    assert ([x["terminated"] for x in loaded], loaded.returns) == ([True, False, False], [1, 5, 9])


@pytest.mark.parametrize("form", MINARI[1:])
def test_a_long_episode_and_one_without_a_final_observation_keep_every_step(form):
    short = buffer(np.ones(2), np.ones(2), np.array([7.0, 8]), terminated=True)
    first, second = Demonstrations.load(dataset(form, [counted(40_000), short]))
    assert_equal((first["observations"], first["rewards"]), (np.r_[:40_001], np.r_[1:40_001]))
    assert (second["rewards"].tolist(), second["terminated"]) == ([7, 8], True)


@pytest.mark.parametrize("form", MINARI[1:])
def test_an_episode_that_minari_may_have_written_out_of_order_is_refused(form):
    with pytest.raises(TenonError, match=r"131,073 rows.*out of order.*HDF5"):
        Demonstrations.load(dataset(form, [counted(2**17)]))


def restated(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("form", MINARI)
def test_a_datasets_files_may_be_links_as_in_a_hubs_cache(form):
    folder = dataset(form, [counted(5)])
    for index, file in enumerate([x for x in folder.rglob("*") if x.is_file()]):
        file.symlink_to(file.rename(f"blob-{index}").absolute())
    assert Demonstrations.load(folder).returns == [15]


@pytest.mark.parametrize("form", MINARI[1:])
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda data, part: shutil.rmtree(part.parent), "no 1/part-0"),
        (lambda data, part: part.write_bytes(part.read_bytes()[:99]), "episode 1 is damaged"),
        (lambda data, part: restated(data / "1/metadata.json", total_steps=9), "says 9 steps"),
        (lambda data, part: restated(data / "metadata.json", data_format="x"), "data_format 'x'"),
        (lambda data, part: restated(data / "metadata.json", action_space=None), "imports no"),
    ],
)
def test_a_bad_dataset_is_refused(form, harm, message):
    data = dataset(form, [counted(), counted()]) / "data"
    harm(data, data / f"1/part-0.{form}")
    with pytest.raises(TenonError, match=message):
        Demonstrations.load(data)


@pytest.mark.parametrize(
    ("rewards", "message"), [([1.0, None, 3, 0], "numbers are missing"), ([[1]] * 4, "column of")]
)
def test_a_column_that_minari_would_not_write_is_refused(rewards, message):
    file = dataset("parquet", [counted()]) / "data/0/part-0.parquet"
    table = pa.parquet.ParquetFile(file).read().drop_columns("rewards")
    pa.parquet.write_table(table.append_column("rewards", pa.array(rewards)), file)
    with pytest.raises(TenonError, match=f"episode 0 is damaged.*{message}"):
        Demonstrations.load("a-v0")


@pytest.mark.parametrize("form", MINARI)
def test_images_count_toward_the_limit_at_their_full_size(form, monkeypatch):
    pictures = np.zeros((21, *PICTURE.shape), np.uint8)
    path = dataset(form, [buffer(pictures, np.ones(20), np.ones(20))], PICTURE, jpeg=True)
    monkeypatch.setattr(limits, "MAX_BYTES", 50_000)
    with pytest.raises(TenonError, match="past the limit"):
        Demonstrations.load(path)
