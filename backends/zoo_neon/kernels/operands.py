"""Loads a kernel's inputs as real numbers."""

from typing import Any

from zoo.graph import DType
from zoo_neon.contracts.epilogue import LAYOUT, ROLES, EpilogueArguments, Parameters
from zoo_neon.cpu import LANES
from zoo_neon.vectors.numbers import load_wide
from zoo_neon.vectors.simd import load
from zoo_neon.vectors.values import F32, I32, Value


def parameters_of(epilogue: EpilogueArguments, role: str, lanes: int = LANES) -> Any:
    """The `Parameters` of one of `ROLES`, with each float in every lane. Those that go unused cost nothing."""
    start = epilogue.parameters + ROLES.index(role) * LAYOUT.size
    return Parameters._make(
        load(start + index * 4, F32).splat(lanes) if kind is float else load(start + index * 4, I32)
        for index, kind in enumerate(Parameters.__annotations__.values())
    )


def load_unscaled(address: Value | list[Value], dtype: DType, parameters: Parameters, lanes: int = LANES) -> Value:
    """As float32, with a quantized value's zero point taken off but its scale not yet applied."""
    return unscaled(load_wide(address, dtype, lanes), dtype, parameters)


def unscaled(wide: Value, dtype: DType, parameters: Parameters) -> Value:
    return wide.convert("sitofp", F32) - parameters.zero_point if dtype == DType.U8 else wide


def scaled(level: Value, dtype: DType, parameters: Parameters) -> Value:
    return level * parameters.scale if dtype == DType.U8 else level


def load_real(address: Value | list[Value], dtype: DType, parameters: Parameters, lanes: int = LANES) -> Value:
    return scaled(load_unscaled(address, dtype, parameters, lanes), dtype, parameters)
