"""Paired products, on any x86 CPU that has a multiply-add, whether or not they pay there."""

from functools import partial

import numpy as np
import pytest

import zoo
from tests.neon.checks import verify
from zoo import graph
from zoo.backend import Settings
from zoo.graph import Graph, constant, conv, dense, ops
from zoo.testing import Case
from zoo.testing.case import compiled
from zoo_neon import cpu
from zoo_neon.planning import paired

pytestmark = pytest.mark.skipif(not cpu.has("fma"), reason="for x86")

PIXELS, INPUTS, OUTPUTS = 40, 770, 96
ERROR_OF_A_PLAIN_SUM = 0.3 * 2**-24 * INPUTS**0.5  # of well-scaled values, as a share of the results' spread


@pytest.fixture(autouse=True)
def always_paired(monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_MB", "0")
    monkeypatch.setattr(cpu, "AMX", None)
    monkeypatch.setattr(cpu, "HAS_SPARE_ADDERS", True)
    monkeypatch.setattr(paired, "COST_PER_ROW", -np.inf)


def _conv(outputs, size, method="gemm", **options):
    def build(x):
        with graph.hints(method=method):
            return conv(x, "conv", outputs, size, **options)

    return build


LAYERS = {
    "pointwise": (_conv(70, 1), (7, 7, 75)),
    "strided": (_conv(64, 3, stride=2, padding=1), (12, 15, 67)),
    "several-blocks": (_conv(32, 3, dilation=2, padding=2), (25, 20, 32)),
    "few-pixels": (_conv(640, 1), (3, 3, 500)),
    "winograd": (_conv(200, 3, "winograd", padding=1), (15, 17, 83)),
    "strided-winograd": (_conv(200, 3, "winograd", stride=2, padding=1), (23, 26, 83)),
    "relu-and-residual": (lambda x: graph.relu(_conv(96, 1)(x)) + x, (10, 12, 96)),
    "dense": (partial(dense, name="dense", outputs=45), (19, 130)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    build, shape = LAYERS[name]
    for plan in verify(Case(name, build, [shape]), threads=(2, 5)):
        assert "paired" in plan


def _product(weights, bias=None):
    x = graph.input((PIXELS, weights.shape[1]))
    bias = np.zeros(len(weights)) if bias is None else bias
    return zoo.load(Graph(x, graph.apply(ops.MatMul(), x, constant(weights), constant(bias))), threads=1)


def _decades(random, shape, most):
    return 10 ** random.uniform(-most, most, shape)


def _scalings(random):
    """What to multiply normal inputs and weights by."""
    channels, outliers = _decades(random, INPUTS, 12), np.ones(INPUTS)
    outliers[[6, 7]] = 1e4
    return {
        "plain": (1, 1),
        "large inputs": (3e37, 1e-3),
        "small inputs": (1e-25, 1),
        "pixels": (_decades(random, (PIXELS, 1), 15), 1),
        "outputs": (1, _decades(random, (OUTPUTS, 1), 15)),
        "channels of the inputs": (channels, 1),
        "channels of the weights": (1, channels),
        "channels of both": (channels, 1 / channels),
        "one outlier": (np.where(np.arange(INPUTS) == 6, 1e4, 1), 1),
        "a pair of outliers": (outliers, 1),
        "an unused channel": (outliers * outliers, outliers == 1),
    }


@pytest.mark.parametrize("one_sign", [False, True])
@pytest.mark.parametrize("scaling", _scalings(np.random.default_rng(0)))
def test_badly_scaled_values_cost_no_accuracy(scaling, one_sign):
    random = np.random.default_rng(0)
    input_scales, weight_scales = _scalings(random)[scaling]
    x = random.standard_normal((1, PIXELS, INPUTS))
    x = np.float32((np.abs(x) if one_sign else x) * input_scales)
    weights = np.float32(random.standard_normal((OUTPUTS, INPUTS)) * weight_scales)
    exact = np.float64(x) @ np.float64(weights).T
    # Each pixel's results are judged by their own size, however small that is, and so are each output's.
    output_sizes = np.reshape(weight_scales, -1) if scaling == "outputs" else 1
    sizes = output_sizes * (exact / output_sizes).std(axis=2, keepdims=True)

    model = _product(weights)
    assert "paired" in str(model.plan)
    assert np.sqrt(np.mean(((model(x) - exact) / sizes) ** 2)) < 1.5 * ERROR_OF_A_PLAIN_SUM


def test_zeros_give_exactly_the_bias():
    random = np.random.default_rng(0)
    weights, bias = random.standard_normal((OUTPUTS, INPUTS)), np.float32(random.standard_normal(OUTPUTS))
    weights[5] = 0
    x = random.standard_normal((1, PIXELS, INPUTS), np.float32)
    x[0, 3] = 0
    y = _product(weights, bias)(x)[0]
    np.testing.assert_array_equal(y[3], bias)
    np.testing.assert_array_equal(y[:, 5], bias[5])


def test_an_infinity_keeps_its_sign():
    random = np.random.default_rng(0)
    weights = np.float32(random.standard_normal((OUTPUTS, INPUTS)))
    x = random.standard_normal((1, PIXELS, INPUTS), np.float32)
    x[0, range(12), range(12)] = np.inf
    x[0, 12, :2] = np.inf
    y = _product(weights)(x)[0]
    np.testing.assert_array_equal(y[:12], np.inf * weights[:, :12].T)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y[12], np.inf * weights[:, 0] + np.inf * weights[:, 1])
    assert np.isfinite(y[13:]).all()


@pytest.mark.parametrize("kind", ["two branches", "one reader of a channel", "tiny"])
def test_weights_with_gaps_or_of_extreme_size_are_multiplied_plainly(kind):
    weights = np.random.default_rng(0).standard_normal((OUTPUTS, INPUTS)) * (1e-37 if kind == "tiny" else 1)
    if kind == "two branches":
        weights[: OUTPUTS // 2, INPUTS // 2 :] = weights[OUTPUTS // 2 :, : INPUTS // 2] = 0
    elif kind == "one reader of a channel":
        weights[1:, 7] = 0
    assert "paired" not in str(_product(weights).plan)


def test_a_classifiers_one_row_is_not_paired_at_any_size():
    x = graph.input((INPUTS,))
    network = Graph(x, graph.apply(ops.MatMul(), x, constant(np.ones((OUTPUTS, INPUTS))), constant(np.ones(OUTPUTS))))
    assert "paired" not in str(compiled(network, "neon", Settings(1, any_size=True)).plan)


def test_weights_that_are_not_finite_are_multiplied_plainly():
    weights = np.ones((OUTPUTS, INPUTS))
    weights[2, 9] = -np.inf
    model = _product(weights)
    assert "paired" not in str(model.plan)
    np.testing.assert_array_equal(model(np.ones((1, PIXELS, INPUTS), np.float32))[0, 0, 1:3], [INPUTS, -np.inf])
