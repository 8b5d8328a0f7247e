import math
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import zoo
from tests.compiler.helpers import X, bound, kinds, results, simplify
from zoo import graph as g
from zoo.graph import ops

STORED = Path(__file__).parents[1] / "stored" / "format-1"
GAMMA, BETA = np.float32([0.5, 1, -2, 3]), np.float32([1, 0, -1, 2])


def recovered(build):
    """The operators that are left. Checks that the results stay the same."""
    graph = bound(build)
    simple = simplify(graph)
    for got, want in zip(results(simple), results(graph), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)
    return kinds(simple)


def unary(function, x, a=0.0):
    return g.apply(ops.Unary(function, a), x)


def cubic(x, cube):
    return math.sqrt(2 / math.pi) * (x + 0.044715 * cube)


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: x * g.sigmoid(x), "swish"),
        (lambda x: g.sigmoid(x * 1.702) * x, "swish"),
        (lambda x: x * g.relu6(x + 3) / 6, "hard_swish"),
        (lambda x: g.relu6(x + 3) * 0.166667 * x, "hard_swish"),
        (lambda x: x * g.apply(ops.Unary("clip", 0, 1), g.linear(x, 1 / 6, 0.5)), "hard_swish"),
        (lambda x: x * (unary("erf", x / math.sqrt(2)) + 1) * 0.5, "gelu"),
        (lambda x: (0.5 * x) * (1 + unary("erf", x * math.sqrt(0.5))), "gelu"),
        (lambda x: 0.5 * x * (1 + unary("tanh", cubic(x, unary("power", x, 3.0)))), "gelu_tanh"),
        (lambda x: x * (1 + unary("tanh", cubic(x, x * (x * x)))) * 0.5, "gelu_tanh"),
        (lambda x: x * g.sigmoid(2 * cubic(x, x * g.square(x))), "gelu_tanh"),
        (lambda x: [x * (gate := g.sigmoid(x)), gate], "swish sigmoid"),
        (lambda x: x * g.sigmoid(x + 1), "add sigmoid mul"),
        (lambda x: x * g.sigmoid(g.relu(x)), "clip sigmoid mul"),
        (lambda x: x * g.relu6(x + 3) / 5, "add clip mul div"),
        (lambda x: x * g.sigmoid(x * GAMMA), "mul sigmoid mul"),
        (lambda x: g.dequantize((y := g.quantize(x, "bf16")) * g.sigmoid(y)), "quantize sigmoid mul dequantize"),
    ],
)
def test_activations(build, left):
    assert recovered(build) == left


def mean(x, axes, function="mean"):
    for run in axes:
        x = g.apply(ops.Reduce(function, run), x)
    return x


def as_pytorch(x, axes):
    centred = x - mean(x, axes)
    return centred / g.sqrt(mean(g.square(centred), axes) + 1e-5)


def with_two_means(x, axes):
    centred = x - mean(x, axes)
    count = x.type.size // mean(x, axes).type.size
    unbiased = mean(centred * centred, axes, "sum") / (count - 1)
    return (x - mean(x, axes, "sum") / count) * (1 / g.sqrt(unbiased + 1e-3))


def as_flax(x, axes):
    middle = mean(x, axes)
    return (x - middle) * unary("power", g.relu(mean(x * x, axes) - g.square(middle)) + 0.1, -0.5)


def as_keras(x, axes, gamma=1.5, beta=0.5):
    middle = mean(x, axes)
    factor = 1 / g.sqrt(mean(g.square(x - middle), axes) + 1e-3) * gamma
    return x * factor + (beta - middle * factor)


@pytest.mark.parametrize("spelling", [as_pytorch, with_two_means, as_flax, as_keras])
@pytest.mark.parametrize("axes", [[(3,)], [(1, 2)], [(1,), (2,)], [(2, 3)], [(1, 2, 3)], [(2,)]], ids=str)
def test_norms_take_in_their_scale_and_shift(spelling, axes):
    assert recovered(lambda x: spelling(x + g.relu(x), axes) * GAMMA + BETA) == "clip add normalize"


@pytest.mark.parametrize("axes", [[(3,)], [(1, 2)]], ids=str)
def test_a_norm_whose_scale_meets_its_deviation_first(axes):
    assert recovered(lambda x: as_keras(x * x, axes, GAMMA, BETA)) == "mul normalize"


@pytest.mark.parametrize("spelling", [as_pytorch, as_keras])
def test_group_norm(spelling):
    def build(x):
        groups = spelling(g.reshape(g.relu(x), (6, 5, 2, 2)), [(1, 2), (4,)])
        return g.reshape(groups, x.shape[1:]) * GAMMA + BETA

    assert recovered(build) == "clip normalize"


def test_statistics_of_a_reshaped_map():
    def average(x):
        return g.reshape(mean(g.reshape(x, (30, 4, 1)), [(1,)]), (1, 1, 4))

    assert recovered(lambda x: (centred := x - average(x)) / g.sqrt(average(centred * centred) + 1e-5)) == "normalize"


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x / g.sqrt(mean(g.square(x), [(3,)]) + 1e-5),
        lambda x: (d := x - mean(x, [(3,)])) / g.sqrt(mean(g.square(d), [(1, 2)]) + 1e-5),
        lambda x: (d := x - mean(x, [(3,)])) / (g.sqrt(mean(g.square(d), [(3,)])) + 0.1),
        lambda x: (d := x - mean(x, [(3,)], "max")) / g.sqrt(mean(g.square(d), [(3,)]) + 1e-5),
        lambda x: (g.relu(x) - mean(x, [(3,)])) / g.sqrt(mean(g.square(x - mean(x, [(3,)])), [(3,)]) + 1e-5),
        lambda x: as_keras(x, [(3,)], np.arange(5).reshape(5, 1)),
        lambda x: (
            (d := (y := g.reshape(x, (30, 2, 2))) - g.reshape(mean(y, [(3,)]), (30, 1, 2)))
            / g.sqrt(mean(g.square(d), [(3,)]) + 1e-5)
        ),
    ],
    ids=["rms", "other axes", "epsilon outside", "max", "other input", "scale by column", "mean turned"],
)
def test_what_only_looks_like_a_norm(build):
    assert "normalize" not in recovered(build)


def projections(x, leading=()):
    """Queries, keys and values as (*leading, 2 heads, tokens, 3 channels), split as timm does."""
    tokens = 30 // math.prod(leading)
    y = g.reshape(g.dense(x, "qkv", 18), (math.prod(leading), tokens, 3, 2, 3))
    y = g.transpose(y, (0, 3, 1, 4, 2, 5))
    return [g.reshape(g.apply(ops.Slice(1, range(i, i + 1)), y), (*leading, 2, tokens, 3)) for i in range(3)]


def swapped(x, first=-2, second=-1):
    order = list(range(len(x.shape)))
    order[first], order[second] = order[second], order[first]
    return g.transpose(x, order)


def merged(y):
    return g.reshape(swapped(y, -3, -2), (30, 6))


MASK = np.where(np.tri(30), 0, -np.inf)
SCORINGS = {
    "queries scaled": lambda q, k: g.matmul(q * 0.5, swapped(k)),
    "both scaled": lambda q, k: g.matmul(q * 0.7, swapped(k) * 0.7),
    "scores scaled": lambda q, k: g.matmul(q, swapped(k)) / 3,
    "masked": lambda q, k: g.matmul(q, swapped(k)) * 0.5 + MASK,
    "biased": lambda q, k: (np.arange(60).reshape(2, 1, 30) % 7 + g.matmul(q, swapped(k))) * 0.5 + MASK,
}


@pytest.mark.parametrize("scoring", SCORINGS)
def test_attention_reads_its_heads_in_place(scoring):
    def build(x):
        q, k, v = projections(x)
        return merged(g.matmul(g.softmax(SCORINGS[scoring](q, k)), v))

    assert recovered(build).replace("reshape ", "") == "matmul slice slice slice attention"


def test_attention_in_windows_with_a_mask_for_each():
    def build(x):
        q, k, v = projections(x, (5,))
        scores = g.matmul(q, swapped(k)) + np.arange(5 * 36).reshape(5, 1, 6, 6) % 11
        return merged(g.matmul(g.softmax(scores), v))

    assert recovered(build).replace("reshape", "").split() == ["matmul", "slice", "slice", "slice", "attention"]


def test_attention_with_its_channels_in_front():
    def build(x):
        y = g.reshape(g.transpose(g.conv(x, "qkv", 16, 1), (0, 3, 1, 2)), (2, 8, 30))
        q, k, v = (g.apply(ops.Slice(2, part), y) for part in (range(2), range(2, 4), range(4, 8)))
        weights = g.softmax(g.matmul(swapped(q), k) * 0.7)
        return g.transpose(g.reshape(g.matmul(v, swapped(weights)), (8, 6, 5)), (0, 2, 3, 1))

    assert recovered(build).replace("reshape", "").split() == ["conv", "slice", "slice", "slice", "attention"]


@pytest.mark.parametrize(
    "weigh",
    [lambda s: swapped(g.softmax(s)), lambda s: g.softmax(g.relu(s)), lambda s: g.softmax(s + g.sigmoid(s))],
    ids=["over the queries", "rectified", "computed bias"],
)
def test_what_only_looks_like_attention(weigh):
    def build(x):
        q, k, v = projections(x)
        return g.matmul(weigh(g.matmul(q, swapped(k))), v)

    assert "attention" not in recovered(build)


def test_moves_cancel_only_where_each_value_returns():
    def shuffled(x, *groups):
        for count in groups:
            x = g.channel_shuffle(x, count)
        return x

    assert recovered(lambda x: shuffled(g.conv(x, "conv", 6, 1), 2, 3)) == "conv"
    assert recovered(lambda x: shuffled(g.conv(x, "conv", 6, 1), 2, 2)).count("transpose") == 2


def test_no_vector_is_read():
    def vector(name):
        return g.lazy_constant(lambda: pytest.fail(f"{name} was read"), g.TensorType((4,)), name)

    x = g.input(X.shape[1:])
    assert kinds(simplify(g.Graph(x, as_keras(x, [(3,)], vector("gamma"), vector("beta"))))) == "normalize"


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("mixed", {"swish": 1, "hard_swish": 1, "gelu": 1, "gelu_tanh": 1, "normalize": 5, "attention": 1}),
        ("vit", {"gelu": 2, "normalize": 5, "attention": 2, "transpose": 1}),
    ],
)
def test_pytorchs_spellings_agree_with_onnx_runtime(name, counts):
    model = zoo.load(STORED / f"{name}.onnx", "reference")
    assert {kind: kinds(model.graph).split().count(kind) for kind in counts} == counts
    x = np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)
    (want,) = onnxruntime.InferenceSession(STORED / f"{name}.onnx").run(None, {"x": x})
    np.testing.assert_allclose(model(x), want, atol=1e-5)


def test_a_style_networks_instance_norms(data):
    graph = zoo.load(data / "models" / "style_mosaic_nc8.onnx", "reference").graph
    assert kinds(graph).split().count("normalize") == 15
    assert not {"mean", "sqrt", "div", "mul"} & set(kinds(graph).split())
