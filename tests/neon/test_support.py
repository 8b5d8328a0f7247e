"""What neon declines, and what it gets right at the edge of that."""

import math
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

import zoo
from tests.neon.checks import verify
from zoo import graph
from zoo.backend import Settings
from zoo.graph import DType, Graph, Quantization, constant, conv, ops
from zoo.testing import Case
from zoo_neon import Neon, support
from zoo_neon.vectors.functions import BINARY, UNARY


@dataclass(frozen=True)
class Reverse(ops.Op):
    pass


@dataclass(frozen=True)
class LogSoftmax(ops.Softmax):
    pass


def _decline(node):
    return Neon(Settings(1)).decline(node)


@pytest.mark.parametrize("op", [Reverse(), LogSoftmax()])
def test_an_unknown_operator_is_declined(op):
    assert op.kind in _decline(graph.apply(op, graph.input((4,))))


def test_every_function_that_is_claimed_has_code():
    assert {*support.OPERATORS[ops.Unary], "round_to_bf16", "round_to_f16"} == set(UNARY)
    assert set(support.OPERATORS[ops.Binary]) == set(BINARY)


@pytest.mark.parametrize(
    "operand",
    [
        constant([[1, 2]], dtype=DType.I8, quantization=Quantization(0.5)),
        constant([[1, 2]], dtype=DType.U8, quantization=Quantization((0.5,))),
    ],
)
def test_constants_that_only_weights_may_be_are_declined(operand):
    assert _decline(graph.input((2,)) + operand)


def test_a_stride_beyond_32_bits_is_declined():
    assert _decline(conv(graph.input((4, 4, 1)), "conv", 1, 1, stride=2**32))


def test_a_very_long_product_does_not_drift():
    """One running float32 sum would be off by 0.6%."""
    x = graph.input((taps := 1280 * 720,))
    mean = graph.apply(ops.MatMul(), x, constant(np.full((2, taps), 1 / taps)), constant([0, 0]))
    with pytest.warns(zoo.Notice, match="drift"):
        model = zoo.load(Graph(x, mean), threads=1)
    np.testing.assert_allclose(model(np.full(x.shape, 3.7, np.float32)), 3.7, rtol=1e-4)


def _largest_bias(x):
    """Inputs take some of these sums past the ends of int32, and leave others just inside."""
    steps, weight_steps = Quantization(0.02, 128), Quantization(0.01)
    weights = constant(np.random.default_rng(0).integers(-127, 128, (19, 8, 1, 1)), "weights", DType.I8, weight_steps)
    bias = constant(np.linspace(-(2**31), 2**31 - 1, 19).round(), "bias", DType.I32, steps.times(weight_steps))
    output = Quantization(0.0002 * 2**31 / 100, 128)
    return graph.apply(ops.Conv(), graph.quantize(x, steps), weights, bias, quantization=output)


def test_a_bias_at_the_end_of_int32_does_not_wrap():
    verify(Case("bias", _largest_bias, [(5, 6, 8)], dtype=DType.U8, typing="built"), nonfinite=False)


def _wide_filter(x):
    with graph.hints(method="gemm"):  # the kernels for few inputs or outputs need no table
        return conv(x, "blur", 1, 21, padding=10)


def test_a_wide_filter_writes_its_table_a_block_at_a_time():
    verify(Case("blur", _wide_filter, [(40, 45, 1)], batch=3), threads=(2, 5), nonfinite=False)


@pytest.mark.parametrize(
    ("build", "shape"),
    [(_wide_filter, (1080, 1920, 1)), (lambda x: graph.average_pool(x, (1, 2001), stride=1), (1, 500_000, 1))],
)
def test_tables_are_in_proportion_to_the_maps(build, shape, monkeypatch):
    def load(shape):
        x = graph.input(shape)
        return zoo.load(Graph(x, build(x)), weights="random", threads=1)

    load((21, 2001, 1))  # compiles the kernels
    map_bytes = 8 * math.prod(shape)
    monkeypatch.setattr(zoo.limits, "ARENA_BYTES", map_bytes)
    tracemalloc.start()
    try:
        load(shape)
        assert tracemalloc.get_traced_memory()[1] < 2 * map_bytes
    finally:
        tracemalloc.stop()


def test_tables_count_toward_the_limit_on_working_memory(monkeypatch):
    x = graph.input((100, 100, 1))
    monkeypatch.setattr(zoo.limits, "ARENA_BYTES", 500_000)
    with pytest.raises(zoo.Error, match="working memory"):
        zoo.load(Graph(x, _wide_filter(x)), weights="random")
