import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests.mutation import mutations
from zoo import graph as g
from zoo_opencl import executable, gemm, trial
from zoo_opencl.commands import Command
from zoo_opencl.launch import Values

STORED = Path(__file__).with_name("stored")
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


def every_kind_of_layer():
    image = g.input((32, 32, 3))
    x = g.max_pool(g.relu(g.conv(image, "stem", 64, 3, padding=1)), 2)
    x = g.swish(g.conv(x, "wide", 64, 3, padding=1)) + x
    x = g.conv(g.relu6(g.conv(x, "depthwise", 64, 3, padding=1, groups=64)), "pointwise", 32, 1)
    x = g.concat([x - g.tanh(x), g.conv(x, "grouped", 32, 3, padding=1, groups=8)])
    x = g.resize(g.pad(g.transpose(x, (0, 2, 1, 3)), 1), (9, 9))
    return g.Graph(image, g.softmax(g.fully_connected(g.flatten(g.average_pool(x)), "logits", 10)))


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_file_from_the_first_release_gives_the_same_launches(monkeypatch, tmp_path, pretend, dtype):
    """It was tuned against a made-up clock, so that few choices are the defaults. No kernel is built here."""
    device = pretend(is_gpu=True, units=132, local_bytes=49152, max_sums=64, max_group=256, has_ptx=True)
    monkeypatch.setattr(executable, "bind_first", lambda _, launches, __: Command(next(iter(launches)), None, ()))
    content = json.loads((STORED / "tuner-0.1.0.json").read_text())
    content["made_for"] |= {"device": str(device), "driver": device.handle.driver_version}
    (tmp_path / "tuned.json").write_text(json.dumps(content))
    with warnings.catch_warnings(action="error"):
        model = zoo.load(every_kind_of_layer(), "cl", weights="random", dtype=dtype, tuner_file=tmp_path / "tuned.json")
    (region,) = model.program.executables
    launches = [f"{x.launch.kernel}: {x.launch.label}" for x in region._schedules[1].commands]
    expected = json.loads((STORED / "launches-0.1.0.json").read_text())[dtype]
    concat = [step.nodes[0].op.kind for step in region.steps].index("concat")
    first = sum(step < concat for step in region._schedules[1].steps)
    del expected[first : first + 2]  # that release copied the concat's parts
    assert launches == expected
