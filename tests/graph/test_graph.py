import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import zoo
from zoo import graph as g
from zoo import limits


def test_nodes_come_once_each_after_their_inputs():
    x = g.input((3,))
    shared = g.relu(x, "shared")
    left, right = g.exp(shared, "left"), g.add(shared, shared, "right")
    graph = g.Graph(x, [g.add(left, right, "sum"), left])
    assert [node.name for node in graph.nodes] == ["shared", "left", "right", "sum"]
    assert graph.readers[shared] == [left, right, right]
    assert [graph.only_reader(tensor) for tensor in (x, shared, left)] == [shared, None, None]


def test_a_graph_may_be_deeper_than_the_recursion_limit():
    x = y = g.input((3,))
    for _ in range(3000):
        y = g.relu(y)
    graph = pickle.loads(pickle.dumps(g.Graph(x, y)))
    assert len(graph.rewrite(lambda *_: None).nodes) == 3000
    assert len(y.name) < 50


def test_rewriting_leaves_the_original():
    x = g.input((3,))
    graph = g.Graph(x, g.exp(g.relu(x, "old"), "last"))
    new = graph.rewrite(lambda node, inputs: g.tanh(*inputs, "new") if node.name == "old" else None)
    assert [[node.name for node in each.nodes] for each in (graph, new)] == [["old", "last"], ["new", "last"]]
    with pytest.raises(dataclasses.FrozenInstanceError):
        x.name = "other"


def test_parameters_and_multiplies_are_known_without_values():
    x = g.input((8, 8, 4))
    y = g.conv(x, "block/conv", 6, 3, stride=2, padding=1, groups=2, bias=False)
    graph = g.Graph(x, g.scale(y, "block/scale"))
    shapes = {name: parameter.shape for name, parameter in graph.parameters.items()}
    assert shapes == {"block_conv_weights": (6, 2, 3, 3), "block_scale_mul": (6,), "block_scale_add": (6,)}
    assert y.multiplies == 4 * 4 * 6 * 2 * 9
    assert g.deconv(x, "up", 6, 3, stride=2).multiplies == 8 * 8 * 6 * 4 * 9


def test_mistakes_in_a_whole_graph():
    x, other = g.input((3,)), g.input((3,), "other")
    with pytest.raises(zoo.Error, match="depend on 'other'"):
        g.Graph(x, x + other)
    with pytest.raises(zoo.Error, match="Rename one layer"):
        len(g.Graph(x, g.fully_connected(g.fully_connected(x, "same", 4), "same", 5)).parameters)
    with pytest.raises(zoo.Error, match=f"limit is {limits.TENSOR_BYTES:,}"):
        g.input((100_000, 100_000, 3))


def test_hints_nest_and_end_with_their_block():
    x = g.input((4, 4, 2))
    with g.hints(target="opencl", method="GEMM", depthwise_method="Optimized3x3"):
        outer, depthwise = g.conv(x, "outer", 2, 1), g.depthwise_conv(x, "depthwise", 3)
        with g.hints(method="default", fast_math=True):
            inner = g.conv(x, "inner", 2, 1)
        with ThreadPoolExecutor(1) as pool:
            elsewhere = pool.submit(g.relu, x).result()
    assert [node.method_hint for node in (outer, depthwise, inner)] == ["gemm", "optimized3x3", None]
    assert (inner.hints.target, inner.hints.fast_math) == ("opencl", True)
    assert elsewhere.hints == g.relu(x).hints == g.Hints()


@pytest.mark.parametrize(("wish", "message"), [({"methd": "gemm"}, "no hint 'methd'"), ({"method": "fft"}, "winograd")])
def test_an_unknown_hint_is_an_error(wish, message):
    with pytest.raises(zoo.Error, match=message), g.hints(**wish):
        pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: g.concat([x, x], 1), "axis= by keyword"),
        (lambda x: g.max_pool(x, 3, 2), "stride= and axis="),
        (lambda x: g.split(x, 2, 1), "name is text, not 1"),
        (lambda x: g.softmax(x, 0), "name is text, not 0"),
        (lambda x: g.conv(x, 32, 3, 3), "name is text, not 32"),
        (lambda x: g.conv(x, None, 3, 3), "needs a name"),
        (lambda x: g.conv(np.ones(x.shape), "conv", 3, 3), "takes a tensor.*ndarray"),
        (lambda x: g.relu(g.split(x, 2)), "takes a tensor.*list"),
        (lambda x: g.concat(x, x), "as one list"),
        (lambda x: g.crop(x, 2), "needs a slice"),
        (lambda x: g.resize(x, scale=(1, 2, 3)), "one scale or two"),
        (lambda x: g.reshape(x, 256), "whole number for each size"),
        (lambda x: g.input((8.5, 8, 3)), "whole number for each size"),
        (lambda x: g.input((None, 8, 3)), "whole number for each size"),
        (lambda x: x + None, "holds numbers, not None"),
        (lambda x: g.constant([1.5], "c", g.DType.U8, g.Quantization(1.0)), "u8 cannot store"),
        (lambda x: g.Graph([x, x], g.relu(x)), "twice"),
        (lambda x: g.Graph(x, [g.split(x, 2)]), "flat list of tensors"),
        (lambda x: g.hints(target=["opencl", "neon"]).__enter__(), "one backend's name"),
        (lambda x: zoo.load(g.Graph([], g.constant(1)), "reference"), "at least one input"),
        (lambda x: zoo.load(g.Graph(x, g.quantize(x, "bf16")), "reference"), "dequantize"),
    ],
)
def test_habits_from_other_libraries_are_errors(mistake, message):
    with pytest.raises(zoo.Error, match=message):
        mistake(g.input((8, 8, 4)))


def test_layers_of_one_name_share_their_parameters():
    x = g.input((1,))
    graph = g.Graph(x, -g.fully_connected(g.fully_connected(x, "same", 1), "same", 1))
    model = zoo.load(graph, "reference", weights={"same_weights": [[3]], "same_biases": [1]})
    assert model(np.float32([[2]])).item() == -22
