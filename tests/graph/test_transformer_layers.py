"""Norms and attention on `reference`, against ONNX Runtime's own operators."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import zoo
from zoo import graph as g


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def runtime(operator, *arrays, **attributes):
    names = [f"x{index}" for index in range(len(arrays))]
    inputs = [helper.make_tensor_value_info(name, 1, x.shape) for name, x in zip(names, arrays, strict=True)]
    node = helper.make_node(operator, names, ["y"], **attributes)
    graph = helper.make_graph([node], "one", inputs, [helper.make_tensor_value_info("y", 1, None)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, dict(zip(names, arrays, strict=True)))[0]


def ours(layer, *arrays, weights=None):
    inputs = [g.input(x.shape[1:], f"x{index}") for index, x in enumerate(arrays)]
    return zoo.load(g.Graph(inputs, layer(*inputs)), "reference", weights=weights)(*arrays)


WEIGHTS = {"norm_gamma": noise(12, seed=1), "norm_beta": noise(12, seed=2)}


def test_layer_norm():
    x = noise(2, 5, 12) + 3
    found = ours(lambda x: g.layer_norm(x, "norm", epsilon=0.1), x, weights=WEIGHTS)
    np.testing.assert_allclose(found, runtime("LayerNormalization", x, *WEIGHTS.values(), epsilon=0.1), atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "operator", "attributes"),
    [
        (lambda x: g.group_norm(x, "norm", 3), "GroupNormalization", {"num_groups": 3}),
        (lambda x: g.instance_norm(x, "norm"), "InstanceNormalization", {}),
    ],
)
def test_norms_over_the_map(layer, operator, attributes):
    x = noise(2, 5, 7, 12)
    expected = runtime(operator, x.transpose(0, 3, 1, 2).copy(), *WEIGHTS.values(), **attributes)
    np.testing.assert_allclose(ours(layer, x, weights=WEIGHTS), expected.transpose(0, 2, 3, 1), atol=1e-5)


def test_attention_over_several_blocks():
    arrays, bias = (noise(2, 150, 12), noise(2, 9, 12, seed=1), noise(2, 9, 6, seed=2)), noise(1, 3, 150, 9, seed=3)
    found = ours(lambda *x: g.attention(*x, heads=3, bias=g.constant(bias)), *arrays)
    np.testing.assert_allclose(found, runtime("Attention", *arrays, bias, q_num_heads=3, kv_num_heads=3), atol=1e-5)


def test_products():
    x, y = noise(2, 3, 4, 5), noise(2, 3, 5, 6, seed=1)
    np.testing.assert_allclose(ours(g.matmul, x, y), runtime("MatMul", x, y), atol=1e-5)
    found = ours(lambda x: g.dense(x, "dense", 6, bias=False), x, weights={"dense_weights": y[0, 0].T})
    np.testing.assert_allclose(found, runtime("MatMul", x, y[0, 0]), atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: g.attention(x, x, x, heads=5), "5 heads do not divide"),
        (lambda x: g.attention(x, x, x, bias=g.constant(np.zeros((2, 4, 4)))), "does not broadcast"),
        (lambda x: g.group_norm(x, "norm", 5), "5 groups do not divide"),
        (lambda x: g.matmul(x, x), "do not suit"),
    ],
)
def test_shapes_that_do_not_suit(build, message):
    with pytest.raises(zoo.Error, match=message):
        build(g.input((4, 12)))
