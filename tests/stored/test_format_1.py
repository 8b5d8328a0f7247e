"""What `zoo quantize` stored in format 1 must open in every later release.

Ranges are keyed by the names of the simplified graph's nodes. If a test here fails, users' folders would too: keep the
names, or raise the format and translate the old keys. Never make these files again.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import zoo
from zoo import graph as g
from zoo.loading import prepare
from zoo.quantization.conversion import narrow_nodes
from zoo.quantization.scales import range_keys
from zoo.resolving import resolve

HERE = Path(__file__).with_name("format-1")
RESULTS = json.loads((HERE / "results.json").read_text())


def layers():
    """Unnamed layers, a filter with gains, and a case of each rule of `simplify`."""
    x = g.input((8, 8, 3))
    y = g.leaky_relu(g.batch_norm(g.conv(g.pad(x, 1), "stem", 4, 3, bias=False), "norm", gamma=False, beta=False))
    y = g.relu6(g.depthwise_conv(y, "depthwise", 3, padding=1, bias=False))
    y = g.relu(g.concat([y, g.resize(g.max_pool(y, 2), scale=2) * 0.5]) + 1)
    y = g.relu(g.channel_shuffle(g.channel_shuffle(y, 2), 2) - y)
    y = g.average_pool(g.transpose(g.transpose(y, (0, 2, 1, 3)), (0, 2, 3, 1)))
    return g.Graph(x, g.fully_connected(g.transpose(y, (0, 3, 1, 2)), "logits", 3))


def results(model):
    shape = model.signature.inputs[0].shape
    outputs = model(np.float32(np.arange(np.prod(shape)) * 37 % 101 / 50 - 1).reshape(shape))
    return np.concatenate([output.ravel()[:8] for output in outputs])


def digest(model):
    """Of all that a folder must match: the parameters' names and shapes, and each range's key and tensor."""
    network, _ = resolve(model, weights="random")
    graph = prepare(network)
    ranges = {key: x.shape for x, key in range_keys(graph, narrow_nodes(graph)).items()}
    shapes = {name: x.shape for name, x in network.graph.parameters.items()}
    return hashlib.sha256(json.dumps([ranges, shapes], sort_keys=True).encode()).hexdigest()[:16]


MODELS = {"layers": layers(), "cfg": HERE / "detector.cfg", "onnx": HERE / "unet.onnx"}


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_folder_gives_what_it_gave(name):
    model = zoo.load(MODELS[name], "reference", weights=HERE / name, dtype="int8")
    np.testing.assert_allclose(results(model), RESULTS["outputs"][name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", RESULTS["digests"])
def test_a_built_in_model_keeps_its_keys(name):
    assert digest(name) == RESULTS["digests"][name]
