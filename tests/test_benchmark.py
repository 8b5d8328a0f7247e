"""scripts/benchmark.py gives every contestant the same work."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests import tiny
from tests.conftest import unavailable

SCRIPTS = Path(__file__).parents[1] / "scripts"
CAT = SCRIPTS.parent / "examples" / "cat.jpg"
CFG = """
[net]
width=32
height=32
channels=3
[convolutional]
batch_normalize=1
filters=16
size=3
stride=2
pad=1
activation=leaky
[convolutional]
filters=16
groups=16
size=3
pad=1
activation=relu
[shortcut]
from=-2
[maxpool]
size=2
stride=2
[upsample]
[route]
layers=-1,0
[convolutional]
filters=7
size=1
activation=linear
[yolo]
mask=0
anchors=10,14
classes=2
num=1
"""


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)


def test_each_installed_peer_gets_the_right_answer(tmp_path):
    if find_spec("openvino_telemetry"):
        unavailable("needs openvino-telemetry uninstalled")
    (tmp_path / "net.cfg").write_text(CFG)
    tiny.write_photos(tmp_path / "photos", 3)
    line = "net.cfg --photos photos --batch 2 --threads 1 --seconds 0 --scratch kept --output out"
    subprocess.run([sys.executable, SCRIPTS / "benchmark.py", *line.split()], cwd=tmp_path, check=True)
    (row,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert (row["weights"], row["inputs"]) == ("random", "photos")
    assert list(row["results"]) == ["zoo", "onnxruntime", "openvino", "ncnn"]
    raced = {name: result for name, result in row["results"].items() if result["left_out"] != "not installed"}
    assert all(result["ms"] and result["error"] < 1e-4 for result in raced.values()), raced
    ours = raced.pop("zoo")["ms"]
    assert row["ratio"] == min(result["ms"] for result in raced.values()) / ours
    assert "`net.cfg` †" in (tmp_path / "out.md").read_text()


@pytest.mark.parametrize("error", [0.01, float("nan")])
def test_a_wrong_answer_does_not_count(error):
    from benchmarking import race
    from benchmarking.cases import Case

    with pytest.raises(race.LeftOut, match="wrong output"):
        race._check(race.Result(), {"error": error, "way": "batch"}, Case("model"))


def test_the_peers_preprocess_as_we_do():
    from benchmarking.contestants import photo_to_input

    recipe = tiny.RECIPE
    theirs = photo_to_input(CAT, (64, 64), recipe.crop, recipe.filter, recipe.mean, recipe.std)
    levels = np.rint((theirs - tiny.classifier(size=64).preprocess(CAT)) * recipe.std * 255)
    assert np.abs(levels).max() <= 1  # we resample only what the crop keeps, which rounds a few pixels the other way
    assert np.count_nonzero(levels) < levels.size / 1000


def test_the_worst_case_has_no_zeros(tmp_path):
    from benchmarking.cases import Case
    from benchmarking.preparing import Preparation

    model = Preparation(Case("mobilenet_v2", size=32, no_zeros=True), [], tmp_path).reference
    relus = [node for node in model.graph.nodes if node.op.kind == "unary"]
    values = zoo.load(zoo.graph.Graph(model.graph.inputs, relus), "reference")(model.preprocess(CAT)[None])
    assert len(values) == 35
    assert min(x.min() for x in values) > 0
