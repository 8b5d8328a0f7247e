"""Loads a kernel's inputs as real numbers."""

from typing import Any

from zoo.graph import DType
from zoo_neon.contracts.epilogue import ROLES, EpilogueArguments, Parameters
from zoo_neon.cpu import LANES
from zoo_neon.vectors.numbers import load_wide
from zoo_neon.vectors.simd import load
from zoo_neon.vectors.values import F32, Value


def parameters_of(epilogue: EpilogueArguments, role: str, lanes: int = LANES) -> Any:
    """The `Parameters` of one of `ROLES`, with each constant in every lane. Those that go unused cost nothing."""
    count = len(Parameters._fields)
    start = epilogue.parameters + ROLES.index(role) * count * 4
    return Parameters._make(load(start + index * 4, F32).splat(lanes) for index in range(count))


def load_unscaled(address: Value | list[Value], dtype: DType, parameters: Parameters, lanes: int = LANES) -> Value:
    """As float32, with a quantized value's zero point taken off but its scale not yet applied."""
    wide = load_wide(address, dtype, lanes)
    return wide.convert("sitofp", F32) - parameters.zero_point if dtype == DType.U8 else wide


def scaled(unscaled: Value, dtype: DType, parameters: Parameters) -> Value:
    return unscaled * parameters.scale if dtype == DType.U8 else unscaled


def load_real(address: Value | list[Value], dtype: DType, parameters: Parameters, lanes: int = LANES) -> Value:
    return scaled(load_unscaled(address, dtype, parameters, lanes), dtype, parameters)
