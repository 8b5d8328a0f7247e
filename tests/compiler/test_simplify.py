import numpy as np
import pytest

from tests.compiler.helpers import X, bound, kinds, results, simplify
from zoo import graph as g


def conv(x):
    return g.conv(x, "conv", 4, 3, padding=1)


def hinted(layer, x):
    with g.hints(target="opencl"):
        return layer(x, "hinted")


CHAINS = [
    (conv, lambda y: g.batch_norm(y, "norm"), "conv"),
    (conv, lambda y: 2 * g.scale(y, "scale") + 1, "conv"),
    (lambda x: g.depthwise_conv(x, "d", 3, multiplier=2, bias=False), lambda y: g.batch_norm(y, "norm"), "conv"),
    (lambda x: g.deconv(x, "d", 6, 2, stride=2, groups=2), lambda y: g.scale(y, "scale"), "deconv"),
    (lambda x: g.fully_connected(x, "f", 3), lambda y: g.batch_norm(y, "norm"), "reshape matmul"),
    (lambda x: g.pad(x, ((1, 0), (2, 3))), conv, "conv"),
    (lambda x: g.reshape(x, (-1, 2)), lambda y: g.reshape(y, (3, -1)), "reshape"),
    (lambda x: g.transpose(x, (0, 2, 3, 1)), lambda y: g.transpose(y, (0, 1, 3, 2)), "transpose"),
]


def simplified(build):
    """Checks that the results stay the same."""
    graph = bound(build)
    simple = simplify(graph)
    for got, want in zip(results(simple), results(graph), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)
    return simple


@pytest.mark.parametrize(("first", "second", "left"), CHAINS)
def test_rules(first, second, left):
    assert kinds(simplified(lambda x: second(first(x)))) == left


@pytest.mark.parametrize("use", [g.relu, g.identity], ids=["second reader", "output"])
@pytest.mark.parametrize(("first", "second", "_"), CHAINS)
def test_a_value_that_is_needed_elsewhere_is_kept_and_computed_once(first, second, _, use):
    graph = simplified(lambda x: [second(y := first(x)), use(y)])
    kept = graph.outputs[1].inputs[0] if use is g.relu else graph.outputs[1]
    assert kept in g.Graph(graph.inputs, graph.outputs[0]).nodes


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: conv(g.scale(x, "scale")), "mul add conv"),
        (lambda x: conv(x) * np.arange(5)[:, None], "conv mul"),
        (lambda x: g.conv(x, "one", 1, 1) * np.arange(3), "conv mul"),
        (lambda x: hinted(g.scale, conv(x)), "conv mul add"),
        (lambda x: conv(g.pad(x, 1, value=1)), "pad conv"),
        (lambda x: conv(g.pad(x, 1, mode="edge")), "pad conv"),
        (lambda x: g.max_pool(g.pad(x, 1), 3), "pad max"),
        (lambda x: g.dequantize(conv(g.quantize(x, "f16")) * 3), "quantize conv mul dequantize"),
        (lambda x: g.transpose(g.average_pool(x), (0, 3, 1, 2)), "mean reshape"),
        (lambda x: x + g.exp(g.constant([1, 2, 3, 4]) / 2), "add"),
    ],
)
def test_only_what_is_exact_is_folded(build, left):
    assert kinds(simplified(build)) == left


def test_no_weight_is_read_until_a_backend_asks():
    reads = []
    x = g.input(X.shape[1:])
    factor = g.lazy_constant(lambda: reads.append(1) or np.ones(4, np.float32), g.TensorType((4,)), "factor")
    weights, bias = g.constant(np.ones((4, 4, 1, 1))), g.constant(np.ones(4))
    graph = simplify(g.Graph(x, g.apply(g.ops.Conv(), x, weights, bias) * g.sqrt(factor)))
    assert kinds(graph) == "conv" and not reads
    assert results(graph) and reads


def test_long_chains_fold_without_recursion_or_repeated_work():
    def build(x):
        y, older, newer = conv(x), g.constant(1), g.constant(1)
        for _ in range(1100):
            y, older, newer = -y, newer, (older + newer) / 2  # each constant is read by the next two
        return y + newer

    assert kinds(simplified(build)) == "conv"
