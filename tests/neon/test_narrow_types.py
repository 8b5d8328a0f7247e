"""How narrow types run where the CPU has no instruction for them, or a better method than the plain product."""

import numpy as np
import pytest

import zoo
from tests.neon.checks import verify
from zoo import graph
from zoo.graph import DType, Graph, Quantization, TensorType, constant, conv, decode, encode, hints, ops, relu
from zoo.testing import Case
from zoo_neon import instructions


def _network(x):
    return conv(relu(conv(x, "first", 64, 3, padding=1)), "second", 128, 1)


@pytest.mark.parametrize("dtype", [DType.BF16, DType.F16])
def test_a_type_with_no_instruction_takes_the_methods_of_f32(dtype):
    if not instructions.is_widened(dtype):
        pytest.skip(f"this CPU multiplies {dtype}")
    (plan,) = verify(Case("widened", _network, [(12, 12, 32)], dtype=dtype, typing="model"))
    assert f"skipped as this CPU multiplies {dtype} in f32" in plan

    x = graph.input((12, 12, 32))
    wide, narrow = (zoo.load(Graph(x, _network(x)), weights="random", dtype=name) for name in ("f32", dtype))
    assert [step.detail for step in narrow.plan.steps[1:]] == [step.detail for step in wide.plan.steps]
    result, type = narrow(np.ones((1, 12, 12, 32), np.float32)), TensorType((), dtype)
    np.testing.assert_array_equal(result, decode(encode(result, type), type))


@pytest.mark.parametrize(
    ("inputs", "weight", "method"),
    [(116, 127, "F(4,3)"), (117, 127, "F(2,3)"), (115, -128, "F(4,3)"), (116, -128, "F(2,3)")],
)
def test_winograd_on_bytes_is_exact_up_to_its_largest_sum(inputs, weight, method):
    """A bias cancels the largest sum that bytes can give, so the result shows its lowest bits."""
    if not instructions.for_shorts():
        pytest.skip("this CPU multiplies no 16-bit integers")
    filters = np.full((3, inputs, 3, 3), weight)
    filters[:, 0] = 0
    filters[:, 0, 2, 2] = np.sign(weight)
    x, steps = graph.input((14, 14, inputs)), Quantization(1.0)
    bias = constant(-255 * filters.sum((1, 2, 3)), "bias", DType.I32, steps)
    with hints(method="winograd"):
        operands = graph.quantize(x, steps), constant(filters, "weights", DType.I8, steps), bias
        y = graph.dequantize(graph.apply(ops.Conv(), *operands, quantization=Quantization(1.0, 128)))
    image = np.full((1, 14, 14, inputs), 255, np.float32)
    image[..., 0] -= np.random.default_rng(0).integers(0, 100, (14, 14))
    model = zoo.load(Graph(x, y))
    assert method in str(model.plan)
    np.testing.assert_array_equal(model(image)[0, ..., 0], (image[0, 2:, 2:, 0] - 255) * np.sign(weight))
