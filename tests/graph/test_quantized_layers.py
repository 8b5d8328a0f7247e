"""QASYMM8 layers and the arithmetic under them, against whole-number Python."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo import graph as g
from zoo.graph import DType, Quantization, TensorType

IN, WEIGHTS, OUT = Quantization(1 / 128, 128), Quantization(0.021826679, 151), Quantization(0.023528477, 9)
RANDOM = np.random.default_rng(0)


def rescaled(total, ratio, offset):
    """The Compute Library's formula, in exact arithmetic."""
    fraction, exponent = math.frexp(ratio)
    high = (total * 2 ** max(exponent, 0) * round(fraction * 2**31) + 2**30) // 2**31
    rounded = math.floor(Fraction(abs(high), 2 ** max(-exponent, 0)) + Fraction(1, 2))
    return min(max(offset + (rounded if high > 0 else -rounded), 0), 255)


def ratio(x, weight_scale, output):
    return float(np.float32(x.scale)) * float(np.float32(weight_scale)) / float(np.float32(output.scale))


def run(layer, steps, **weights):
    """The layer's stored integers, for an input whose own are `steps`."""
    x = g.input(steps.shape[1:])
    real = (steps.astype(np.float32) - IN.offset) * np.float32(IN.scale)
    return zoo.load(g.Graph(x, layer(g.quantize(x, IN))), "reference", weights=weights or None)(real)


@given(st.integers(-30, 6), st.floats(0.5, 0.999), st.integers(-300, 300), st.integers(-2, 2), st.integers(0, 255))
def test_requantize(exponent, fraction, near, nudge, offset):
    weight_scale = float(np.float32(math.ldexp(fraction, exponent)))
    total = min(max(int((near + 0.5) / weight_scale) + nudge, -(2**31)), 2**31 - 1)  # close to a tie
    unit, weights = (TensorType((1,), DType.U8, Quantization(scale)) for scale in (1, weight_scale))
    got = g.requantize(np.array([total]), *g.fixed_point(unit, weights, unit), offset)
    assert got.item() == rescaled(total, weight_scale, offset)


@pytest.mark.parametrize(("weight_steps", "output"), [(WEIGHTS, OUT), (None, None), (Quantization([0.01, 0.02]), OUT)])
def test_conv_pads_with_real_zero_and_inherits_what_it_is_not_given(weight_steps, output):
    used = weight_steps or IN
    kind = np.int8 if isinstance(used.scale, tuple) else np.uint8
    x, weights = RANDOM.integers(0, 256, (1, 4, 3, 2)), RANDOM.integers(-40, 40, (2, 2, 3, 3))
    got = run(
        lambda x: g.conv(x, "c", 2, 3, padding=1, weight_quantization=weight_steps, quantization=output),
        x,
        c_weights=(weights + used.offset).astype(kind),
        c_biases=np.int32([900, -70]),
    )
    padded, output = np.pad(x[0] - IN.offset, ((1, 1), (1, 1), (0, 0))), output or IN
    for row, column, channel in np.ndindex(4, 3, 2):
        total = int((padded[row : row + 3, column : column + 3] * weights[channel].transpose(1, 2, 0)).sum())
        factor = ratio(IN, np.broadcast_to(used.scale, 2)[channel], output)
        assert got[0, row, column, channel] == rescaled(total + (900, -70)[channel], factor, output.offset)
    assert got.dtype == np.uint8 and len(np.unique(got)) > 8


def test_fully_connected_reorders_integer_weights_exactly():
    x, weights = RANDOM.integers(0, 256, (1, 2, 3, 4)), RANDOM.integers(0, 256, (9, 24))
    output = Quantization(0.2, 100)
    got = run(
        lambda x: g.fully_connected(x, "f", 9, bias=False, weight_quantization=WEIGHTS, quantization=output),
        x,
        f_weights=weights.astype(np.uint8),
    )
    totals = (weights - WEIGHTS.offset) @ (x - IN.offset).transpose(0, 3, 1, 2).ravel()
    assert got[0].tolist() == [rescaled(int(total), ratio(IN, WEIGHTS.scale, output), 100) for total in totals]


@pytest.mark.parametrize(
    ("layer", "want"),
    [
        (g.relu, [128, 128, 192, 255]),
        (lambda x: g.clip(x, -0.25, 0.25), [96, 128, 160, 160]),
        (g.sigmoid, [69, 128, 159, 187]),
        (g.tanh, [31, 128, 187, 225]),
        (lambda x: g.tanh(x, a=3, b=0.5), [69, 128, 159, 187]),
        (g.softmax, [16, 45, 74, 121]),
        (lambda x: g.identity(x, quantization=Quantization(1 / 64, 64)), [0, 64, 96, 128]),
        (lambda x: g.add(x, x, quantization=Quantization(1 / 32, 100)), [36, 100, 132, 164]),
    ],
)
def test_activations(layer, want):
    assert run(layer, np.array([[0, 128, 192, 255]]))[0].tolist() == want


def test_scale_rounds_once():
    """x * 100 alone would saturate."""
    got = run(lambda x: g.scale(x, "s"), np.array([[192]]), s_mul=[100.0], s_add=[-50.25])
    assert got.item() == 128 - 32


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_layers_follow_a_16_bit_input(dtype):
    x = g.input((1, 1, 2))
    y = g.conv(g.quantize(x, dtype), "c", 1, 1)
    weights = {"c_weights": np.reshape([1 + 2.0**-12, 0.5], (1, 2, 1, 1)), "c_biases": [-1.0]}
    assert y.dtype == dtype
    assert zoo.load(g.Graph(x, g.dequantize(y)), "reference", weights=weights)(np.ones((1, 1, 1, 2))).item() == 0.5


def test_bf16_rounds_ties_to_even_and_keeps_nan_and_infinity():
    type = TensorType((6,), DType.BF16)
    values = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, 3.4e38, -np.inf, 0])
    values.view(np.uint32)[-1] = 0x7F800001  # a NaN that cutting to 16 bits would make infinity
    np.testing.assert_equal(g.decode(g.encode(values, type), type), [1, 1 + 2**-6, 1 + 2**-7, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: g.conv(x, "c", 2, 1, weight_quantization=WEIGHTS), "Quantize the input first"),
        (lambda x: g.conv(x, "c", 2, 1, quantization=OUT), "only they"),
        (lambda x: g.conv(g.quantize(x, IN), "c", 2, 1, weight_quantization=Quantization((1, 1, 1))), "or 2 with"),
        (lambda x: g.quantize(x, Quantization((1, 1, 1))), "one scale"),
        (lambda x: g.quantize(x, IN) + x, "mix f32 and u8"),
        (lambda x: g.quantize(x, "int8"), r"Quantization\(scale, offset\)"),
        (lambda x: Quantization(0), "positive"),
        (lambda x: Quantization(1, 256), "0 to 255"),
        (lambda x: Quantization(1, 127.5), "whole number"),
    ],
)
def test_mistakes(layer, message):
    with pytest.raises(zoo.Error, match=message):
        layer(g.input((2, 2, 3)))
