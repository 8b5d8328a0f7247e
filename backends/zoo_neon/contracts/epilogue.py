"""How every kernel ends."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from zoo.graph import DType
from zoo_neon.contracts import Pointer


class Parameters(NamedTuple):
    """The float32 constants of a tensor that a kernel reads or computes: its function's, then its quantization's."""

    a: float = 0
    b: float = 0
    scale: float = 1
    inverse_scale: float = 1
    zero_point: float = 0
    low: float = 0  # the range of a quantized result, from the zero point
    high: float = 0


ROLES = ("x", "y", "z", "residual", "head", "before", "add", "after")  # a group's inputs, and then its nodes


class TailStep(NamedTuple):
    """It has a row of float32 constants: a unary function's `a` and `b`, or a binary one's other operand."""

    function: str
    operand: Literal["none", "scalar", "channels"]
    constant_first: bool = False


@dataclass(frozen=True)
class Epilogue:
    """after(before(value) + residual) and then the tail, rounded and stored."""

    dtype: DType
    before: str | None = None
    residual: bool = False
    after: str | None = None
    ragged: bool = False  # the last vector of a row may be partly outside it
    amplifies: bool = False  # some channel's integer sums are scaled by a half or more
    signed: bool = False  # requantized sums may be negative
    late_bias: bool = False  # integer sums and their bias might not fit 32 bits, so they meet here, in 64
    tail: tuple[TailStep, ...] = ()


class EpilogueArguments(NamedTuple):
    out: Pointer
    out_pitch: int
    residual: Pointer
    residual_pitch: int
    discard: Pointer  # where a tile's rows outside the map are stored
    parameters: Pointer  # `Parameters` for each of `ROLES`
    bias: Pointer  # what each channel's sum starts from
    multipliers: Pointer
    shifts: Pointer
    late_bias: Pointer
    tail: Pointer  # a row for each step
    tail_pitch: int
