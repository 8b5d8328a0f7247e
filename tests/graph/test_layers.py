"""Each layer on `reference`, against one ONNX Runtime node written out here, or against its formula."""

import math
from functools import partial

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import zoo
from tests.formats.onnx import oracle
from tests.formats.onnx.oracle import noise
from zoo import graph as g

X = noise(2, 6, 9, 8)  # NCHW, as ONNX has it


def run(layer, x=X, **weights):
    source = g.input((*x.shape[2:], x.shape[1]) if x.ndim == 4 else x.shape[1:])
    return zoo.load(g.Graph(source, layer(source)), "reference", weights=weights or None, layout="nchw")(x)


def onnx_node(kind, x, *constants, opset=20, **attributes):
    """A constant of None is an optional input that is left out."""
    names = ["" if values is None else f"c{index}" for index, values in enumerate(constants)]
    stored = [
        numpy_helper.from_array(np.asarray(values), name) for name, values in zip(names, constants, strict=True) if name
    ]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph([helper.make_node(kind, ["x", *names], ["y"], **attributes)], kind, *ports, stored)
    return oracle.run(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), x)[0]


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-5)
    assert got.shape == want.shape


@pytest.mark.parametrize(
    ("layer", "kind", "constants", "attributes"),
    [
        (g.relu, "Relu", (), {}),
        (g.relu6, "Clip", np.float32([0, 6]), {}),
        (partial(g.clip, low=-1, high=2), "Clip", np.float32([-1, 2]), {}),
        (g.leaky_relu, "LeakyRelu", (), {}),
        (partial(g.leaky_relu, slope=0.1), "LeakyRelu", (), {"alpha": 0.1}),
        (g.elu, "Elu", (), {}),
        (partial(g.elu, alpha=0.3), "Elu", (), {"alpha": 0.3}),
        (g.sigmoid, "Sigmoid", (), {}),
        (g.tanh, "Tanh", (), {}),
        (g.softplus, "Softplus", (), {}),
        (g.hard_swish, "HardSwish", (), {}),
        (g.gelu, "Gelu", (), {}),
        (g.absolute, "Abs", (), {}),
        (g.sqrt, "Sqrt", (), {}),
        (g.square, "Pow", np.float32([2]), {}),
        (g.exp, "Exp", (), {}),
        (g.identity, "Identity", (), {}),
        (g.softmax, "Softmax", (), {"axis": 1}),
        (g.flatten, "Flatten", (), {}),
        (g.max_pool, "GlobalMaxPool", (), {}),
        (g.average_pool, "GlobalAveragePool", (), {}),
        (partial(g.pad, padding=((1, 2), (0, 3)), value=7), "Pad", ([0, 0, 1, 0, 0, 0, 2, 3], np.float32(7)), {}),
        (partial(g.pad, padding=2, mode="reflect"), "Pad", ([0, 0, 2, 2] * 2,), {"mode": "reflect"}),
        (partial(g.crop, span=slice(None, 1, -2), axis=1), "Slice", ([8], [1], [2], [-2]), {}),
    ],
)
def test_layers_without_parameters(layer, kind, constants, attributes):
    assert_close(run(layer, 4 * X), onnx_node(kind, 4 * X, *constants, **attributes))


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (partial(g.tanh, a=1.7, b=0.6), lambda x: 1.7 * np.tanh(0.6 * x)),
        (partial(g.linear, a=-2, b=3), lambda x: 3 - 2 * x),
        (g.swish, lambda x: x / (1 + np.exp(-x))),
        (partial(g.swish, beta=2), lambda x: x / (1 + np.exp(-2 * x))),
        (partial(g.softmax, beta=3), lambda x: np.exp(3 * x) / np.exp(3 * x).sum(axis=1, keepdims=True)),
        (g.l2_pool, lambda x: np.sqrt((x * x).mean(axis=(2, 3), keepdims=True))),
        (partial(g.channel_shuffle, groups=2), lambda x: x[:, [0, 3, 1, 4, 2, 5]]),
        (lambda x: g.concat(g.split(x, (1, 2, 3))[::-1]), lambda x: x[:, [3, 4, 5, 1, 2, 0]]),
        (lambda x: g.concat(g.split(x, 3, axis=1), axis=2), lambda x: np.concatenate(np.split(x, 3, 2), 3)),
        (partial(g.reshape, shape=(-1, 3)), lambda x: x.transpose(0, 2, 3, 1).reshape(2, -1, 3)),
        (lambda x: g.subtract(x, g.max_pool(x)), lambda x: x - x.max(axis=(2, 3), keepdims=True)),
        (lambda x: g.multiply(np.arange(6), x), lambda x: x * np.arange(6)[:, None, None]),
        (lambda x: g.add(x, g.constant(np.arange(8)[:, None])), lambda x: x + np.arange(8)),
        (lambda x: 1 - 2 / (np.float32(3) + x * x), lambda x: 1 - 2 / (3 + x * x)),
    ],
)
def test_formulas(layer, formula):
    assert_close(run(layer), formula(X.astype(np.float64)))


@pytest.mark.parametrize(
    ("options", "attributes"),
    [
        ({}, {}),
        ({"stride": 2, "padding": (0, 1)}, {"strides": [2, 2], "pads": [0, 0, 1, 1]}),
        ({"stride": (3, 1), "padding": ((1, 2), (3, 0))}, {"strides": [3, 1], "pads": [1, 3, 2, 0]}),
        ({"stride": 2, "padding": "same"}, {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ({"stride": 4, "ceil": True}, {"strides": [4, 4], "pads": [0, 0, 2, 0]}),
        ({"dilation": (2, 3), "padding": 2}, {"dilations": [2, 3], "pads": [2] * 4}),
        ({"groups": 3}, {"group": 3}),
    ],
)
def test_conv(options, attributes):
    weights, biases = noise(9, 6 // options.get("groups", 1), 3, 2, seed=1), noise(9, seed=2)
    got = run(lambda x: g.conv(x, "a/b", 9, (3, 2), **options), a_b_weights=weights, a_b_biases=biases)
    assert_close(got, onnx_node("Conv", X, weights, biases, **attributes))


@pytest.mark.parametrize("multiplier", [1, 3])
def test_depthwise_conv(multiplier):
    weights = noise(6 * multiplier, 1, 5, 5, seed=1)
    got = run(lambda x: g.depthwise_conv(x, "d", 5, multiplier=multiplier, padding=2, bias=False), d_weights=weights)
    assert_close(got, onnx_node("Conv", X, weights, group=6, pads=[2] * 4))


@pytest.mark.parametrize(
    ("options", "attributes"),
    [
        ({"stride": 2}, {"strides": [2, 2]}),
        (
            {"stride": 3, "padding": (1, 0), "inner_border": (2, 1)},
            {"strides": [3, 3], "pads": [1, 1, 0, 0], "output_padding": [2, 1]},
        ),
        ({"dilation": 2, "groups": 2}, {"dilations": [2, 2], "group": 2}),
    ],
)
def test_deconv(options, attributes):
    groups = options.get("groups", 1)
    weights, biases = noise(4, 6 // groups, 3, 4, seed=1), noise(4, seed=2)
    inputs_first = weights.reshape(groups, 4 // groups, -1, 3, 4).swapaxes(1, 2).reshape(6, -1, 3, 4)
    got = run(lambda x: g.deconv(x, "d", 4, (3, 4), **options), d_weights=weights, d_biases=biases)
    assert_close(got, onnx_node("ConvTranspose", X, inputs_first, biases, **attributes))


@pytest.mark.parametrize("before", [g.identity, g.flatten])
def test_fully_connected_reads_a_map_in_nchw_order_with_or_without_flatten(before):
    weights, biases = noise(5, X[0].size, seed=1) / 8, noise(5, seed=2)
    got = run(lambda x: g.fully_connected(before(x), "f", 5), f_weights=weights, f_biases=biases)
    assert_close(got, onnx_node("Gemm", X.reshape(2, -1), weights, biases, transB=1))


def test_batch_norm_and_scale():
    gamma, beta, mean, variance = noise(4, 6, seed=1)
    statistics = {"n_moving_mean": mean, "n_moving_variance": variance**2}
    got = run(lambda x: g.batch_norm(x, "n"), **statistics, n_gamma=gamma, n_beta=beta)
    assert_close(got, onnx_node("BatchNormalization", X, gamma, beta, mean, variance**2))
    got = run(lambda x: g.batch_norm(x, "n", epsilon=0.5, gamma=False, beta=False), **statistics)
    assert_close(got, onnx_node("BatchNormalization", X, gamma**0, beta * 0, mean, variance**2, epsilon=0.5))
    assert_close(
        run(lambda x: g.scale(x, "s"), s_mul=gamma, s_add=beta), X * gamma[:, None, None] + beta[:, None, None]
    )


def test_normalization_across_channels_has_the_defaults_of_onnx():
    assert_close(run(g.local_response_norm, 50 * X), onnx_node("LRN", 50 * X, size=5))


@pytest.mark.parametrize("scaled", [True, False])
@pytest.mark.parametrize(("across", "reach"), [("channels", (1, 0, 0)), ("width", (0, 0, 1)), ("map", (0, 1, 1))])
def test_normalizations(across, reach, scaled):
    want, factor = np.empty_like(X), 0.7 / 3 ** sum(reach) if scaled else 0.7
    for item, *at in np.ndindex(X.shape):
        window = X[(item, *(slice(max(index - far, 0), index + far + 1) for index, far in zip(at, reach, strict=True)))]
        want[(item, *at)] = X[(item, *at)] / (2 + factor * (window**2).sum()) ** 0.5
    layer = partial(g.local_response_norm, size=3, across=across, alpha=0.7, beta=0.5, kappa=2, scaled=scaled)
    assert_close(run(layer), want)


@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize(
    ("size", "stride", "pads"), [(2, 2, (0, 0)), (3, 2, (1, 1)), (3, 2, (0, 1)), (4, 3, (2, 0)), (2, 2, (1, 1))]
)
def test_pools(size, stride, pads, ceil):
    """With (2, 2, (1, 1)), rounding up would start a window in the padding."""
    options = {"size": size, "stride": stride, "padding": pads, "ceil": ceil}
    window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": np.repeat(pads, 2), "ceil_mode": int(ceil)}
    assert_close(run(partial(g.max_pool, **options), X - 5), onnx_node("MaxPool", X - 5, opset=22, **window))
    for counted in (True, False):
        average = partial(onnx_node, "AveragePool", opset=22, count_include_pad=int(counted), **window)
        assert_close(run(partial(g.average_pool, **options, count_padding=counted)), average(X))
        assert_close(run(partial(g.l2_pool, **options, count_padding=counted)), np.sqrt(average(X * X)))


@pytest.mark.parametrize("size", [(18, 16), (13, 5), (4, 21)])
@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(("mode", "onnx_mode"), [("nearest", "nearest"), ("bilinear", "linear")])
def test_resize(mode, onnx_mode, coordinates, size):
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    attributes = {"mode": onnx_mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    got = run(partial(g.resize, size=size, mode=mode, coordinates=coordinates))
    assert_close(got, onnx_node("Resize", X, None, None, [2, 6, *size], **attributes))


def test_area_resize_averages_every_pixel_that_it_touches():
    got = run(partial(g.resize, scale=(0.5, 0.4), mode="area"))
    assert got.shape == (2, 6, 4, 3)
    for row, column in np.ndindex(4, 3):
        rows = slice(math.floor(row * 9 / 4), math.ceil((row + 1) * 9 / 4))
        columns = slice(math.floor(column * 8 / 3), math.ceil((column + 1) * 8 / 3))
        assert_close(got[..., row, column], X[..., rows, columns].mean(axis=(2, 3)))


def test_bilinear_edges_do_not_darken():
    assert_close(run(partial(g.resize, scale=3, mode="bilinear"), np.ones_like(X)), np.ones((2, 6, 27, 24)))


@pytest.mark.parametrize("shape", [(1,), (9, 8, 6), (20, 20, 7)])
def test_a_dummy_runs_and_is_still_marked_once_simplified(shape):
    x = g.input((9, 8, 6))
    model = zoo.load(g.Graph(x, g.reshape(g.dummy(x, shape), (-1, 1))), "reference")
    assert model(noise(3, 9, 8, 6)).shape == (3, math.prod(shape), 1)
    assert any(node.hints.dummy for node in model.graph.nodes)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: g.conv(x, "c", 8, 3, groups=4), "'c': 4 groups do not divide 6 inputs"),
        (lambda x: g.conv(x, "c", 8, 3, groups=3), "3 groups do not divide 8 output"),
        (lambda x: g.conv(x, "c", 8, 3, groups=0), "0 groups"),
        (lambda x: g.conv(x, "c", 8, 11), "larger than the padded input"),
        (lambda x: g.conv(x, "c", 8, 3, stride=0, padding="same", ceil=True), "must be positive"),
        (lambda x: g.conv(x, "c", 8, 3, padding=-1), "must not be negative"),
        (lambda x: g.conv(x, "c", 8, 3, padding="valid"), "Padding 'valid'"),
        (lambda x: g.conv(x, "c", 8, 3, padding=(1, 1, 1, 1)), "Padding"),
        (lambda x: g.conv(x, "c", 8, 2.5), "whole number"),
        (lambda x: g.conv(x, "c", 8.0, 3), "whole number"),
        (lambda x: g.conv(x, "c", 0, 3), "empty shape"),
        (lambda x: g.conv(g.flatten(x), "c", 8, 1), "needs a feature map"),
        (lambda x: g.max_pool(x, 2, padding=2), "nothing but padding"),
        (lambda x: g.resize(x), "either a size or a scale"),
        (lambda x: g.resize(x, scale=0.01), "empty shape"),
        (lambda x: g.resize(x, 4, mode="cubic"), "none of nearest, bilinear, area"),
        (lambda x: g.reshape(x, (5, -1)), "cannot become"),
        (lambda x: g.reshape(x, (-2, -216)), "empty shape"),
        (lambda x: g.channel_shuffle(x, 4), "4 groups do not divide 6"),
        (lambda x: g.split(x, 4), "cannot cut"),
        (lambda x: g.split(x, (7, -1)), "cannot cut"),
        (lambda x: g.concat([x, g.max_pool(x, 2)]), "may differ only along axis 3"),
        (lambda x: g.concat([x, x], axis=0), "no axis 0 after the batch"),
        (lambda x: g.concat([]), "at least one"),
        (lambda x: g.crop(x, slice(9, 12)), "is empty"),
        (lambda x: g.transpose(x, (1, 0, 2, 3)), "batch first"),
        (lambda x: g.local_response_norm(x, 4), "odd size"),
        (lambda x: g.clip(x, 1, 0), "above the upper"),
        (lambda x: x + np.zeros(5), "do not broadcast"),
        (lambda x: x + np.zeros((2, 1, 1, 1)), "the batch"),
        (lambda x: x + g.flatten(g.average_pool(x)), "the batch"),
    ],
)
def test_a_mistake_is_reported_at_its_line(layer, message):
    with pytest.raises(zoo.Error, match=message):
        layer(g.input((9, 8, 6)))


def test_a_scale_that_is_whole_on_paper_loses_no_pixel():
    assert g.resize(g.input((100, 49, 1)), scale=(0.29, 1 / 49)).shape == (1, 29, 1, 1)
