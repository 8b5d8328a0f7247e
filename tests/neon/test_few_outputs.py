"""A convolution with few outputs has its lanes along the window."""

import math

import pytest

from tests.neon.checks import verify
from zoo import graph as g
from zoo.graph import DType
from zoo.testing import Case
from zoo_neon.cpu import LANES
from zoo_neon.planning.layers import padded_lines

LAYERS = {
    "last-layer": (lambda x: g.tanh(g.conv(x, "conv", 2, 3, padding=1)), (13, 37, 32)),
    "ragged-lines": (lambda x: g.conv(x, "conv", 1, 5, stride=2, padding=2), (21, 18, 19)),
    "sliced": (lambda x: g.conv(g.crop(x, slice(1, 38), axis=3), "conv", 2, 3), (9, 20, 40)),
    "residual": (lambda x: g.conv(x, "conv", 2, 9, padding=4) + x, (12, 23, 2)),
    "three-outputs": (lambda x: g.conv(x, "conv", 3, 7, padding=3), (10, 19, 24)),
}


@pytest.mark.parametrize("dtype", [DType.F32, DType.BF16, DType.U8])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, dtype):
    build, shape = LAYERS[name]
    case = Case(name, build, [shape], dtype=dtype, batch=3)
    outputs = case.graph().outputs[0].shape[3]
    (plan,) = verify(case, threads=[3])
    if dtype == DType.F32 and outputs < LANES // 2:
        assert f"x{outputs} fma" in plan


@pytest.mark.emulated
def test_one_output_in_bytes(monkeypatch):
    monkeypatch.setattr(padded_lines, "MOST_THIN_COST", math.inf)
    build, shape = LAYERS["ragged-lines"]
    (plan,) = verify(Case("bytes", build, [shape], dtype=DType.U8))
    assert "x1 " in plan.rpartition("direct")[2]
