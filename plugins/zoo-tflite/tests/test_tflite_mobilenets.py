"""Google's MobileNet v1 files, on real photos, against LiteRT."""

import numpy as np
import pytest
from PIL import Image

import zoo
from zoo.graph import DType, ops

FLOAT = "mobilenet/mobilenet_v1_0.25_224_1_default_1.tflite"
UINT8 = "mobilenet/mobilenet_v1_0.75_192_quant.tflite"
TARGETS = ["reference", "neon", "opencl"]


def photos(data, side, count):
    paths = sorted((data / "imagenet").glob("*.JPEG"))[:count]
    pixels = [Image.open(path).convert("RGB").resize((side, side), Image.Resampling.BILINEAR) for path in paths]
    return np.array(pixels, np.float32)


def one_by_one(oracle, batch):
    return np.concatenate([oracle(x[None])[0] for x in batch])


@pytest.fixture(scope="module")
def float_case(data, litert):
    x = photos(data, 224, 8) / 127.5 - 1
    return x, one_by_one(litert(data / FLOAT), x)


@pytest.mark.parametrize("target", TARGETS)
def test_float_file(data, float_case, target):
    x, expected = float_case
    np.testing.assert_allclose(zoo.load(data / FLOAT, target, strict=True)(x), expected, atol=1e-4)


def test_the_built_in_graph_with_the_float_files_weights(data, float_case):
    convolutions = [node for node in zoo.load(data / FLOAT, "reference").graph.nodes if isinstance(node.op, ops.Conv)]
    prefixes = ["Conv2d_0", *(f"Conv2d_{unit}_{part}" for unit in range(1, 14) for part in ("depthwise", "pointwise"))]
    weights = {}
    for prefix, node in zip([*prefixes, "Logits_Conv2d_1c_1x1"], convolutions, strict=True):
        kernel, bias = (source.read() for source in node.inputs[1:])
        weights[f"{prefix}{'_depthwise' * node.is_depthwise}_weights"] = kernel
        if prefix in prefixes:  # the file's batch norms are folded, so these only add its bias
            norm = {"beta": bias, "gamma": 1, "moving_mean": 0, "moving_variance": 1 - 1e-3}
            weights |= {f"{prefix}_BatchNorm_{key}": np.full_like(bias, value) for key, value in norm.items()}
        else:
            weights[f"{prefix}_biases"] = bias
    x, expected = float_case
    np.testing.assert_allclose(
        zoo.load("mobilenet_v1.acl", "reference", width=0.25, weights=weights)(x), expected, atol=1e-4
    )


@pytest.mark.parametrize(("target", "count"), [("reference", 50), ("neon", 200), ("opencl", 50)])
def test_uint8_file_gives_litert_class(data, litert, target, count):
    model = zoo.load(data / UINT8, target, strict=True)
    assert {node.dtype for node in model.graph.nodes[:-1]} == {DType.U8}
    x = (photos(data, 192, count) - 128) / 128
    ours, theirs = model(x), one_by_one(litert(data / UINT8), x)
    shares_a_best_class = ((ours == ours.max(1, keepdims=True)) & (theirs == theirs.max(1, keepdims=True))).any(1)
    assert shares_a_best_class.mean() >= 0.98


def test_predict_with_a_recipe(data):
    half = (128 / 255,) * 3
    recipe = zoo.Recipe("probabilities", fit="stretch", filter="bilinear", mean=half, std=half)
    model = zoo.load(data / UINT8, "reference", recipe=recipe, labels=data / "mobilenet/imagenet_labels.txt")
    assert model.predict(data / "imagenet/n02129604_tiger.JPEG").labels[0].startswith("tiger")
