"""8-bit results must have `reference`'s bits, also where a shortcut comes closest to failing."""

import numpy as np
import pytest

import zoo
from tests.neon.checks import verify
from zoo import graph
from zoo.graph import DType, Graph, Quantization, constant, ops
from zoo.testing import Case

CHANNELS = 4093
BYTES = np.arange(256, dtype=np.float32)[:, None]


def assert_exact(ratios, biases, zero_point):
    """Each channel's sums are 256 neighbours, from its bias on."""
    x, scales = graph.input((256, 1)), Quantization(ratios.astype(np.float32).tolist())
    weights = constant(np.ones((len(ratios), 1)), "weights", DType.I8, scales)
    operands = graph.quantize(x, Quantization(1.0)), weights, constant(biases, "bias", DType.I32, scales)
    y = graph.dequantize(graph.apply(ops.MatMul(), *operands, quantization=Quantization(1.0, zero_point)))
    result, expected = (zoo.load(Graph(x, y), target, strict=True)(BYTES[None]) for target in ("neon", "reference"))
    np.testing.assert_array_equal(result, expected)
    return expected[0]


@pytest.mark.parametrize("zero_point", [0, 128, 255])
@pytest.mark.parametrize("exponents", [(-21, -1), (-3, 4)])
@pytest.mark.parametrize("powers_of_two", [False, True])
def test_sums_on_both_sides_of_a_step(zero_point, exponents, powers_of_two):
    random = np.random.default_rng(zero_point)
    exponents = np.sort(random.uniform(*exponents, CHANNELS))
    ratios = 2 ** (np.floor(exponents) if powers_of_two else exponents)
    steps = random.integers(0, 255, CHANNELS) - zero_point + 0.5
    levels = assert_exact(ratios, np.rint(steps / ratios) - 128, zero_point)
    assert (np.ptp(levels, axis=0) > 0).all()


def test_sums_far_out_of_range_saturate():
    biases = np.repeat([-1, 1], 22) * np.tile(2 ** np.arange(8, 30), 2) + 3
    levels = assert_exact(np.full(len(biases), 0.3), biases * 3 // 2, 100)
    assert set(levels[0, [21, 43]]) == {-100, 155}


@pytest.mark.parametrize("size", [3, 13])
def test_a_depthwise_window_is_exact_at_its_largest_sum(size):
    """A bias cancels most of it, so the result shows its lowest bits."""
    x, steps = graph.input((size + 3, size + 3, 8)), Quantization(1.0)
    filters = np.full((8, 1, size, size), 255)
    filters[:, :, 0, 0] = 1
    bias = constant(-255 * filters.sum((1, 2, 3)), "bias", DType.I32, steps)
    operands = graph.quantize(x, steps), constant(filters, "weights", DType.U8, steps), bias
    y = graph.dequantize(graph.apply(ops.Conv(groups=8), *operands, quantization=Quantization(1.0, 128)))
    image = np.full((1, *x.shape[1:]), 255, np.float32)
    image[0, 0, 0] -= np.arange(8)
    np.testing.assert_array_equal(zoo.load(Graph(x, y))(image)[0, 0, 0], -np.arange(8))


@pytest.mark.parametrize("channels", [3, 21, 48, 70])
def test_each_step_of_a_tail_rounds(channels):
    def build(x):
        scale, shift, slope = map(constant, np.random.default_rng(0).uniform(0.3, 1.5, (3, channels)))
        y = graph.apply(ops.Binary("prelu"), graph.conv(x, "first", channels, 1) * scale - shift, slope)
        return graph.conv(graph.relu6(y), "second", 8, 1)

    (plan,) = verify(Case("tail", build, [(9, 7, 16)], dtype=DType.U8, typing="model"))
    assert "elementwise" not in plan.split("first")[-1].split("second")[0]


def test_a_level_that_rounds_up_to_zero_has_no_sign():
    x, steps = graph.input((1, 2, 8)), Quantization(0.05, 128)
    quarter = graph.apply(ops.Binary("mul"), graph.quantize(x, steps), constant(0.25), quantization=steps)
    y = graph.dequantize(graph.apply(ops.Binary("div"), constant(2), quarter, quantization=steps))
    result = zoo.load(Graph(x, y))(np.full((1, 1, 2, 8), -0.05, np.float32))
    np.testing.assert_allclose(result, 127 * 0.05, rtol=1e-6)


@pytest.mark.parametrize(("low", "high"), [(0, 6), (-3, 1000), (2, 2), (-1000, 1000)])
def test_a_clip_narrows_the_stored_range(low, high):
    x, steps = graph.input((256, 1)), Quantization(0.1, 100)
    weights, bias = (
        constant([[1]], "weights", DType.I8, Quantization(1.0)),
        constant([0], "bias", DType.I32, Quantization(0.1)),
    )
    y = graph.apply(ops.MatMul(), graph.quantize(x, steps), weights, bias, quantization=steps)
    real = (BYTES[None] - 100) / 10
    result = zoo.load(Graph(x, graph.dequantize(graph.apply(ops.Unary("clip", low, high), y))))(real)
    np.testing.assert_allclose(result, real.clip(low, high), atol=1e-5)
