import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import zoo
from tests import tiny
from tests.conftest import unavailable
from tests.loopback import Server, publish
from zoo import graph as g
from zoo.catalogue import plugins
from zoo.cli.tools.drawing import render


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ZOO_OFFLINE", "1")


def test_info_counts_as_torchvision_does(cli):
    found = cli.json("info resnet50")
    statistics = 2 * sum(layer["shape"][-1] for layer in found["layers"] if layer["operator"].startswith("conv"))
    assert found["parameters"] - statistics == 25_557_032
    assert round(found["multiplies"] / 1e9, 2) == 4.09
    assert (found["licence"], found["outputs"][0][1]) == ("Apache-2.0", [1, 1000])
    assert re.search(r"conv 7x7 /2 +\(1, 112, 112, 64\) +9,472 +118,013,952", cli("info resnet50").stdout)


def test_a_size_is_width_by_height(cli):
    found = cli.json("info yolov3 --size 416x320 --classes 3")
    assert [found["inputs"][0][1], found["outputs"][0][1]] == [[1, 320, 416, 3], [1, 8190, 8]]
    assert "'width'" in cli.error("info yolov3 --width 2")


def test_a_long_name_does_not_widen_the_table(cli, monkeypatch):
    x = g.input((4,))
    spec = zoo.ModelSpec("long", lambda: g.Graph(x, g.sigmoid(g.relu(x, "name;" * 60))))
    monkeypatch.setitem(plugins.registry().models.offers, "long", [("tests", spec)])
    assert len(cli("info long").stdout.splitlines()[0]) < 120


def test_a_drawing_folds_repeated_blocks_and_loses_no_layer(cli):
    cli("info yolov3 --draw graph.dot --target reference")
    source = Path("graph.dot").read_text()
    blocks = re.findall(r'subgraph cluster_\d+ \{(.*?)label="(\d+) times"(.*?)\}', source, re.DOTALL)
    hidden = sum((int(count) - 1) * body.count(r"\nconv ") for _, count, body in blocks)
    assert source.count(r"\nconv ") + hidden == 75
    assert source.count("fillcolor") < 60
    assert ".svg" in cli.error("info tiny --draw graph.doc")


def test_a_drawing_has_a_colour_for_each_backend_and_names_stay_text():
    if not shutil.which("dot"):
        unavailable("needs Graphviz")
    name = r'<b>"\N &lt; \l</b>'
    x = g.input((4, 4, 3))
    y = g.sigmoid(first := g.relu(x, name))
    picture = ElementTree.fromstring(render(g.Graph(x, y), {first: "one", y: "two"}, ".svg"))
    assert name in [element.text for element in picture.iter()]
    assert len({element.get("fill") for element in picture.findall(".//{*}path")} - {"none", "white"}) == 2


@pytest.mark.parametrize("pattern", ["res*50", "ResNet50", "resnet?0", "*50.a1_*"])
def test_a_pattern_may_leave_out_the_tag(cli, pattern):
    names = [model["name"] for model in cli.json(f"list {pattern}")["models"]]
    assert "resnet50.a1_in1k" in names
    assert all("50" in name for name in names)


def test_fetch_list_and_verify(cli, monkeypatch):
    def listed():
        return next(model["weights"] for model in cli.json("list")["models"] if model["name"] == "tiny.test")

    with Server() as server:
        monkeypatch.setitem(plugins.registry().models.offers, "tiny.test", [("tests", publish(server))])
        assert "ZOO_OFFLINE" in cli.error("fetch tiny.test")
        assert listed() == "not fetched"
        monkeypatch.delenv("ZOO_OFFLINE")
        monkeypatch.delenv("ZOO_MIRROR", raising=False)
        folder = Path(cli.json("fetch tiny.test")["folder"])
        assert listed() == "fetched"
        np.save(folder / "first_biases.npy", np.zeros(96, np.float32))
        assert "damaged" in cli.error("fetch tiny.test --verify")
        cli("fetch tiny.test")
    cli("fetch tiny.test --verify")
    assert "--all" in cli.error("fetch", status=2)


@pytest.mark.parametrize(("flags", "layout"), [("", "nchw"), ("--layout nhwc --batch 2", "nhwc")])
def test_an_export_runs_in_onnx_runtime(cli, flags, layout):
    import onnxruntime

    cli(f"export tiny out.onnx --size 12 {flags}")
    model = zoo.load("tiny", "reference", size=12, layout=layout)
    x = np.stack([model.preprocess(f"photos/000{number}.jpg") for number in (0, 1)])
    (found,) = onnxruntime.InferenceSession("out.onnx", providers=["CPUExecutionProvider"]).run(None, {"input": x})
    np.testing.assert_allclose(found, model(x), atol=1e-5)
    assert "would be lost" in cli.error("export out.onnx out.onnx")


def test_an_int8_folder_is_never_exported_as_floats(cli):
    cli("export tiny tiny.onnx")
    for model in ("tiny", "tiny.onnx"):
        zoo.quantize(model, "photos", f"{model}-int8", target="reference", recipe=tiny.RECIPE)
        assert "is for int8" in cli.error(f"export {model} out.onnx --weights {model}-int8 --type f32")
        cli(f"export {model} out.onnx --weights {model}-int8")
        assert zoo.load("out.onnx", "reference").plan.multiplies() == {"u8": 1}
    assert "zoo quantize" in cli.error("export tiny out.onnx --type int8")
