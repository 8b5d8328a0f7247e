"""What `zoo quantize` has stored must open in every later release. Never make these files again.

If a test here fails, users' folders would too. A rewrite cannot cause that, but renaming a layer can.
"""

import hashlib
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests.stored import graphs
from zoo import graph as g
from zoo.compiler import simplify
from zoo.graph import ops
from zoo.quantization import format_1
from zoo.quantization.narrowing import has_weights
from zoo.resolving import resolve

HERE = Path(__file__).with_name("format-1")
RESULTS = json.loads((HERE / "results.json").read_text())
PLAIN = {"layers": graphs.layers(), "cfg": HERE / "detector.cfg", "onnx": HERE / "unet.onnx"}
# These spell out activations, norms and attention, which were rounded step by step when they were stored.
SPELT = {"spelt": graphs.spelt(), "mixed": HERE / "mixed.onnx", "vit": HERE / "vit.onnx"}
MODELS = PLAIN | SPELT


def results(model):
    shape = model.signature.inputs[0].shape
    outputs = model(np.float32(np.arange(np.prod(shape)) * 37 % 101 / 50 - 1).reshape(shape))
    return np.concatenate([output.ravel()[:8] for output in outputs])


def stored(name, model=None):
    return zoo.load(model or MODELS[name], "reference", weights=HERE / name, dtype="int8")


def scales(model):
    layers = [node for node in model.graph.nodes if isinstance(node.op, ops.Filter | ops.MatMul)]
    return {node.name: [x.type.quantization.scale for x in (node.inputs[0], node)] for node in layers}


def assert_scales(found, name):
    assert found == {layer: pytest.approx(pair, rel=1e-5) for layer, pair in RESULTS["scales"][name].items()}


@pytest.mark.parametrize("name", PLAIN)
def test_a_stored_folder_gives_what_it_gave(name):
    np.testing.assert_allclose(results(stored(name)), RESULTS["outputs"][name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["spelt", "mixed"])
def test_a_folder_of_format_2_gives_what_it_gave(name):
    folder = HERE.with_name("format-2")
    model = zoo.load(MODELS[name], "reference", weights=folder / name, dtype="int8")
    np.testing.assert_allclose(results(model), json.loads((folder / "results.json").read_text())[name], rtol=1e-5)


@pytest.mark.parametrize("name", SPELT)
def test_recovered_operators_leave_each_layer_its_scales(name):
    """The roundings inside those operators are gone, so a result may move by about as much as int8 had moved it."""
    model, stored_result = stored(name), np.array(RESULTS["outputs"][name])
    assert_scales(scales(model), name)
    with pytest.warns(zoo.Notice, match="runs as f32"):
        exact = results(zoo.load(MODELS[name], "reference", weights=HERE / name))
    assert np.abs(results(model) - exact).mean() < 1.5 * np.abs(stored_result - exact).mean()


def rename_and_reshape(node):
    """Gives a node another name or, if it has weights, a new tensor to read."""
    if not has_weights(node):
        return replace(node, name="renamed")
    x, *parameters = node.inputs
    if node.is_depthwise:  # a detour would part it from the filter that it is equalized with
        return None
    return replace(node, inputs=(g.reshape(g.reshape(x, (1, -1)), x.shape[1:], "detour"), *parameters))


@pytest.mark.parametrize("name", MODELS)
def test_a_new_rewrite_changes_no_stored_result(name, monkeypatch):
    before = stored(name)
    monkeypatch.setattr(simplify, "RULES", (*simplify.RULES, rename_and_reshape))
    after = stored(name)
    assert {"detour", "renamed"} <= {node.name for node in after.graph.nodes}
    np.testing.assert_array_equal(results(after), results(before))


def test_a_new_rewrite_that_folds_more_takes_the_range_of_the_value_that_it_now_gives(tmp_path, monkeypatch):
    def linear_after_filter(node):
        if node.op != ops.Unary("linear", 50.0):
            return None
        x, weights, bias = (conv := node.inputs[0]).inputs
        return replace(conv, inputs=(x, g.constant(weights.read() * 50), g.constant(bias.read() * 50)))

    x = g.input((6, 6, 3))
    graph = g.Graph(x, g.conv(g.linear(g.conv(x, "first", 8, 3), 50, 0), "second", 4, 1))
    inputs = np.random.default_rng(0).standard_normal((8, 6, 6, 3), np.float32)
    zoo.quantize(graph, inputs, tmp_path, weights="random", target="reference")
    before = zoo.load(graph, "reference", weights=tmp_path, dtype="int8")
    monkeypatch.setattr(simplify, "RULES", (*simplify.RULES, linear_after_filter))
    after = zoo.load(graph, "reference", weights=tmp_path, dtype="int8")
    assert len(after.graph.nodes) == len(before.graph.nodes) - 1
    assert scales(after)["second"] == scales(before)["second"]
    np.testing.assert_allclose(after(inputs), before(inputs), atol=0.02 * np.ptp(before(inputs)))


@pytest.mark.parametrize("name", ["onnx", "mixed", "vit"])
@pytest.mark.parametrize("more_nodes", [True, False])
def test_an_importer_may_move_a_layers_input_in_other_steps(name, more_nodes):
    def change(node, inputs):
        if not has_weights(node):
            return None
        x = inputs[0]
        if more_nodes:
            swap = (0, *reversed(range(1, len(x.shape))))
            x = g.transpose(g.reshape(g.transpose(x, swap, node.name), x.shape[:0:-1], node.name), swap, node.name)
        elif x.name == node.name:
            x = replace(x, name="elsewhere")
        return replace(node, inputs=(x, *inputs[1:]))

    graph = resolve(MODELS[name])[0].graph.rewrite(change)
    assert_scales(scales(stored(name, graph)), name)


def test_a_layer_without_a_range_stays_in_float():
    network, _ = resolve(MODELS["cfg"], weights=HERE / "cfg")
    *kept, _ = network.ranges().ranges.items()
    model = zoo.load(MODELS["cfg"], "reference", weights=HERE / "cfg", dtype="int8", calibration=dict(kept))
    assert [node.dtype for node in model.graph.nodes if node.multiplies] == ["u8", "f32"]
    np.testing.assert_allclose(results(model), RESULTS["outputs"]["cfg"], atol=0.2)


@pytest.mark.parametrize("name", RESULTS["digests"])
def test_a_built_in_model_keeps_its_keys(name):
    """The digest is of all that a folder must match: the parameters' names and shapes, and each range's key."""
    graph = resolve(name, weights="random")[0].graph
    simplified, _ = format_1._simplified(graph)
    held, seen, ranges = format_1._held_in_8_bits(simplified), Counter(), {}
    for x in simplified.tensors:
        if x.batched and x in held:
            seen[x.name] += 1
            ranges[x.name if seen[x.name] == 1 else f"{x.name}#{seen[x.name]}"] = x.shape
    shapes = {name: x.shape for name, x in graph.parameters.items()}
    digest = hashlib.sha256(json.dumps([ranges, shapes], sort_keys=True).encode()).hexdigest()
    assert digest[:16] == RESULTS["digests"][name]
