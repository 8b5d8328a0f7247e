"""One int8 file to ship."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

import zoo
from tests import tiny
from tests.formats.onnx.building import build
from tests.stored import graphs
from zoo import graph as g
from zoo.cli import main
from zoo.graph import ops
from zoo.onnx import export


def inverted_residual(x):
    y = g.hard_swish(g.conv(x, "stem", 8, 3, padding=1))
    z = g.swish(g.depthwise_conv(g.relu(g.conv(y, "expand", 16, 1)), "depthwise", 3, padding=1))
    gate = g.sigmoid(g.conv(g.average_pool(z), "gate", 16, 1))
    return g.fully_connected(g.average_pool(y + g.conv(z * gate, "project", 8, 1)), "logits", 5)


def unet(x):
    y = g.relu(g.conv(x, "down", 8, 3, padding=1))
    low = g.leaky_relu(g.conv(g.max_pool(y, 2), "low", 8, 3, padding=1))
    parts = [y, g.deconv(low, "up", 4, 2, stride=2), g.resize(low, scale=2), g.constant(np.ones((1, 8, 8, 1)))]
    return g.conv(g.average_pool(g.concat(parts), 3, stride=1, padding=1), "out", 2, 1)


def transformer(x):
    y = g.reshape(g.conv(x, "patches", 8, 2, stride=2), (16, 8))
    qkv = g.dense(g.layer_norm(y, "norm"), "qkv", 24)
    parts = (g.apply(ops.Slice(2, range(start, start + 8)), qkv) for start in (0, 8, 16))
    y = y + g.dense(g.attention(*parts, heads=2), "projection", 8)
    return g.dense(g.gelu(g.dense(y, "hidden", 16)), "out", 4)


@pytest.mark.parametrize(
    "build", [inverted_residual, unet, transformer, None], ids=lambda x: getattr(x, "__name__", "")
)
def test_a_file_gives_the_same_bits_and_runs_in_onnx_runtime(build, tmp_path):
    x = g.input((8, 8, 3))
    graph = g.Graph(x, build(x)) if build else graphs.layers()
    inputs = np.random.default_rng(0).standard_normal((8, 8, 8, 3), np.float32)
    model = zoo.load(graph, "reference", weights="random", dtype="int8", calibration=inputs)
    want = model(inputs)
    onnx.save(exported := export(model.graph), path := tmp_path / "small.onnx")
    onnx.checker.check_model(exported, full_check=True)

    loaded = zoo.load(path, "reference")
    assert loaded.plan.multiplies() == model.plan.multiplies()
    np.testing.assert_array_equal(loaded(inputs), want)

    # ONNX Runtime's own 8-bit kernels saturate on CPUs without VNNI, so it is asked for the file's plain meaning.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (got,) = onnxruntime.InferenceSession(path, options).run(None, {"input": inputs})
    assert np.abs(got - want).mean() < 0.02 * want.std()
    assert onnxruntime.InferenceSession(path).run(None, {"input": inputs})[0].shape == want.shape


def test_a_file_needs_nothing_else_to_classify(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = tiny.write_photos(tmp_path / "photos", 6)
    options = {"target": "reference", "weights": "random", "recipe": replace(tiny.RECIPE, labels=tuple("abcdefghij"))}
    agreement = zoo.quantize(tiny.classifier_graph(), photos, "small.onnx", **options)
    assert agreement.int8_share == 1 and 0 < agreement.mean_error < 0.05 * agreement.mean_size
    large = [x for x in onnx.load("small.onnx").graph.initializer if np.prod(x.dims) > 100]
    assert [x.data_type for x in large] == [onnx.TensorProto.INT8] * 2

    want = zoo.load(tiny.classifier_graph(), dtype="int8", calibration=photos, **options).predict(photos[0])
    assert list(zoo.load("small.onnx", "reference").predict(photos[0])) == list(want)
    result = CliRunner().invoke(main, "run small.onnx photos/0000.jpg --target reference", catch_exceptions=False)
    assert result.output.split("\n")[0].endswith(want.labels[0])
    with pytest.raises(zoo.Error, match="exists already"):
        zoo.quantize(tiny.classifier_graph(), photos, "small.onnx", **options)


def test_16_bit_graphs_are_refused():
    with pytest.raises(zoo.Error, match="is bf16"):
        export(tiny.classifier(dtype="bf16").graph)


@pytest.mark.parametrize(
    ("body", "side", "takes", "cause"),
    [
        ("y = Conv(x, w)", "side", "float", "leaves some open"),
        ("c = Conv(x, w) y = Sin(c)", 8, "float", "runs on the host"),
        ("f = Cast<to=1>(x) y = Conv(f, w)", 8, "uint8", "take and give f32"),
    ],
)
def test_what_cannot_be_exported_is_refused_before_calibration(tmp_path, body, side, takes, cause):
    onnx.save(build(body, shape=(1, 3, side, side), takes=takes, w=(4, 3, 3, 3)), tmp_path / "model.onnx")
    samples, passes = np.ones((2, 3, 8, 8), "float32" if takes == "float" else takes), []
    with pytest.raises(zoo.Error, match=f"{cause}.*name a folder"):
        zoo.quantize(tmp_path / "model.onnx", samples, tmp_path / "small.onnx", progress=passes.append)
    assert not passes
