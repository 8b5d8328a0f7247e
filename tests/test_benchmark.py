"""The benchmark gives every contestant the same work."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests import tiny
from tests.conftest import unavailable
from zoo_benchmarks import race, tables
from zoo_benchmarks.cases import Case
from zoo_benchmarks.inputs import photo_to_input
from zoo_benchmarks.preparing import Preparation
from zoo_benchmarks.worker import relative_error

CAT = Path(__file__).parents[1] / "examples" / "cat.jpg"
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


def benchmark(folder, *arguments):
    if find_spec("openvino_telemetry"):
        unavailable("needs openvino-telemetry uninstalled")
    options = ["--threads=1", "--seconds=0", "--scratch", folder / "kept", "--output", folder / "out"]
    subprocess.run([sys.executable, "-m", "zoo_benchmarks", *arguments, *options], cwd=folder, check=True)
    return json.loads((folder / "out.json").read_text())["rows"]


def test_each_installed_peer_gets_the_right_answer(tmp_path):
    (tmp_path / "net.cfg").write_text(CFG)
    tiny.write_photos(tmp_path / "photos", 3)
    (row,) = benchmark(tmp_path, tmp_path / "net.cfg", "--photos", tmp_path / "photos", "--batch=2")
    assert (row["weights"], row["inputs"]) == ("random", "photos")
    assert list(row["results"]) == ["zoo", "onnxruntime", "openvino", "ncnn"]
    raced = {name: result for name, result in row["results"].items() if result["left_out"] != "not installed"}
    assert all(result["ms"] and result["error"] < 1e-4 for result in raced.values()), raced
    ours = raced.pop("zoo")["ms"]
    assert row["ratio"] == min(result["ms"] for result in raced.values()) / ours
    assert 0 < row["limit_ms"] < ours
    assert "`net.cfg` †" in (tmp_path / "out.md").read_text()


def test_the_hardware_report_checks_and_times_a_backend(tmp_path):
    (tmp_path / "net.cfg").write_text(CFG)
    command = [Path(sys.executable).with_name("zoo-report"), "--model=net.cfg", "--match=softmax", "--seconds=0"]
    report = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, encoding="utf-8").stdout
    assert re.search(r"^all +[1-9]\d* +0 +0 +0$", report, re.MULTILINE)
    assert re.findall(r"^\| `net.cfg` † ‡ \| (\w+) \|.*\| \d+\.\d\d \|$", report, re.MULTILINE) == ["f32", "int8"]
    assert str(tmp_path) not in report and str(zoo.backend.home()) not in report


def test_a_file_without_a_recipe_is_timed_from_the_start_of_a_process(tmp_path, data):
    (row,) = benchmark(
        tmp_path, data / "onnx/mnist_8.onnx", "--measure=start", "--target=reference", "--peer=onnxruntime"
    )
    assert list(row["results"]) == ["zoo", "onnxruntime"]
    assert all(result["calls"] == 3 and result["error"] < 1e-4 for result in row["results"].values()), row


@pytest.mark.parametrize(
    ("dtype", "contestant", "factor"),
    [("f32", "zoo", 1.01), ("f32", "zoo", np.nan), ("int8", "openvino", 1.3), ("int8", "zoo", 1.1)],
)
def test_a_wrong_answer_does_not_count(tmp_path, dtype, contestant, factor):
    limit = Preparation(Case("op:conv_grouped", dtype), 1, [], tmp_path).error_limit(contestant)
    right = np.linspace(-1, 1, 10)[None]
    race._check(race.Result(), {"error": relative_error([right], [right]), "way": "batch"}, limit)
    with pytest.raises(race.LeftOut, match="wrong output"):
        race._check(race.Result(), {"error": relative_error([right * factor], [right]), "way": "batch"}, limit)


def test_class_numbers_are_judged_by_how_many_differ():
    assert relative_error([np.array([[0, 0, 15, 20]])], [np.array([[0, 0, 15, 0]])]) == 0.25


def test_the_summary_has_the_geometric_mean_and_the_worst_row():
    times = {"ahead": (1, 8), "behind": (2, 1), "alone": (1, None)}
    rows = [
        race.Row(Case(model), "own", "photos", 1, {"zoo": race.Result(ours), "ncnn": race.Result(theirs)})
        for model, (ours, theirs) in times.items()
    ]
    assert tables.summary(rows) == [
        "The ratios' geometric mean is 2.00, over 2 of 3 rows. The worst is 0.50: behind f32."
    ]


def test_the_peers_preprocess_as_we_do():
    recipe = tiny.RECIPE
    theirs = photo_to_input(CAT, (64, 64), recipe.crop, recipe.filter, recipe.mean, recipe.std)
    levels = np.rint((theirs - tiny.classifier(size=64).preprocess(CAT)) * recipe.std * 255)
    assert np.abs(levels).max() <= 1  # we resample only what the crop keeps, which rounds a few pixels the other way
    assert np.count_nonzero(levels) < levels.size / 1000


def test_the_worst_case_has_no_zeros(tmp_path):
    model = Preparation(Case("mobilenet_v2", size=32, no_zeros=True), 1, [], tmp_path).reference
    relus = [node for node in model.graph.nodes if node.op.kind == "unary"]
    values = zoo.load(zoo.graph.Graph(model.graph.inputs, relus), "reference")(model.preprocess(CAT)[None])
    assert len(values) == 35
    assert min(x.min() for x in values) > 0
