import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests.mutation import mutations
from zoo import graph as g
from zoo_opencl import gemm, trial
from zoo_opencl.launch import Values

X = np.random.default_rng(0).standard_normal((1, 6, 6, 8), np.float32)


def load(target="opencl", **options):
    x = g.input(X.shape[1:])
    return zoo.load(g.Graph(x, g.relu(g.conv(x, "conv", 8, 3, padding=1))), target, weights="random", **options)


def tune(path, mode="rapid"):
    return load(enable_tuner=True, tuner_mode=mode, tuner_file=path)


def choice(model):
    (region,) = model.program.executables
    return model.plan.steps[0].method, [command.launch.label for command in region._schedules[1].commands]


@pytest.fixture
def favour(monkeypatch):
    """Replaces the clock: launches for which the function holds take no time."""

    def favour(wins):
        monkeypatch.setattr(trial, "measure", lambda _, commands: [1.0 - wins(x.launch) for x in commands])

    return favour


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tuner") / "tuned.json"
    np.testing.assert_allclose(tune(path)(X), load("reference")(X), atol=1e-4)
    return path.read_bytes()


def test_later_loads_use_the_tuned_method_and_group_without_being_asked(monkeypatch, tmp_path, favour):
    monkeypatch.setenv("ZOO_HOME", str(tmp_path))
    assert choice(load())[0] == "gemm"
    favour(lambda launch: (launch.kernel, launch.group) == ("direct", 32))
    tuned = choice(tune(None))
    assert tuned == ("direct", ["1x1, 0 registers, groups of 32"])
    favour(lambda launch: pytest.fail("it tuned again"))
    assert choice(load()) == choice(tune(None)) == tuned


def test_a_more_thorough_mode_tunes_again(tmp_path, favour):
    favour(lambda launch: launch.kernel == "direct" and (1 if launch.group == 1 else 0.5))
    assert choice(tune(tmp_path / "tuned.json"))[1] == ["1x1, 0 registers, groups of 64"]
    assert choice(tune(tmp_path / "tuned.json", "exhaustive"))[1] == ["1x1, 0 registers, groups of 1"]


def test_a_faster_candidate_with_a_wrong_answer_is_not_kept(monkeypatch, tmp_path, favour):
    honest = gemm.Gemm.__call__

    def with_a_cheat(self, batch):
        default = next(honest(self, batch))
        return [default, replace(default, values=default.values | Values(traits={"steps": 1}), label="cheat")]

    monkeypatch.setattr(gemm.Gemm, "__call__", with_a_cheat)
    favour(lambda launch: launch.label == "cheat")
    method, labels = choice(tune(tmp_path / "tuned.json"))
    assert (method, "cheat" in labels) == ("gemm", False)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: text.replace(b'"device": "', b'"device": "Other '), "another device"),
        (lambda text: text.replace(b'"driver": "', b'"driver": "9'), "another device, driver"),
        (lambda text: text.replace(b'"zoo_tuner": 1', b'"zoo_tuner": 2'), "format 2, from a newer release"),
    ],
)
def test_an_unusable_file_gives_one_warning_and_is_rebuilt(tmp_path, saved, spoil, reason):
    path = tmp_path / "tuned.json"
    path.write_bytes(spoil(saved))
    with pytest.warns(zoo.Notice, match=reason) as caught:
        assert choice(load(tuner_file=path)) == choice(load())
    assert len(caught) == 1
    with pytest.warns(zoo.Notice, match=reason):
        tune(path)
    assert (tmp_path / "tuned.json.old").read_bytes() == spoil(saved)
    assert json.loads(path.read_bytes())["made_for"] == json.loads(saved)["made_for"]
    with warnings.catch_warnings(action="error"):
        load(tuner_file=path)


@given(data=st.data())
def test_no_damage_to_the_file_gives_a_wrong_result(tmp_path_factory, saved, data):
    path = tmp_path_factory.mktemp("tuner") / "tuned.json"
    path.write_bytes(data.draw(mutations(saved)))
    with warnings.catch_warnings(action="ignore", category=zoo.Notice):
        np.testing.assert_allclose(load(tuner_file=path)(X), load("reference")(X), atol=1e-4)
        tune(path)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(load(tuner_file=path)(X), load("reference")(X), atol=1e-4)


def test_a_file_saved_by_an_editor_is_read(tmp_path, saved):
    (tmp_path / "tuned.json").write_bytes(b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n"))
    with warnings.catch_warnings(action="error"):
        load(tuner_file=tmp_path / "tuned.json")


def test_bad_settings(tmp_path):
    with pytest.raises(zoo.Error, match="rapid, normal, exhaustive"):
        load(tuner_mode="thorough")
    with pytest.raises(zoo.Error, match="must be a path"):
        load(tuner_file=3)
    with pytest.warns(zoo.Notice, match="There is no tuner file"):
        load(tuner_file=tmp_path / "misspelt.json")
    with pytest.raises(zoo.Error, match="is a folder"):
        tune(tmp_path)
    (tmp_path / "file").touch()
    with pytest.warns(zoo.Notice, match="cannot be read"), pytest.raises(zoo.Error, match="Cannot write"):
        tune(tmp_path / "file" / "tuned.json")


def test_an_interrupted_tuning_saves_before_the_exception_leaves(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("zoo_opencl.tuner.Tuner.choose_method", interrupt)
    with pytest.raises(KeyboardInterrupt) as held:  # an uncaught one keeps its frames alive in the same way
        tune(tmp_path / "tuned.json")
    assert held.tb and (tmp_path / "tuned.json").exists()
