"""How every kernel ends."""

import struct
from dataclasses import dataclass
from typing import Literal, NamedTuple

from zoo.graph import DType
from zoo_neon.contracts import Pointer


class Parameters(NamedTuple):
    """The constants of a tensor that a kernel reads or computes: its function's, then its quantization's."""

    a: float = 0
    b: float = 0
    scale: float = 1
    inverse_scale: float = 1
    zero_point: float = 0
    low: float = 0  # the range of a quantized result, from the zero point
    high: float = 0
    zero_points: int = 0  # a word that holds it twice, in 16 bits
    lowest: int = 0  # a word that holds four stored bytes of each bound
    highest: int = 0


# An estimate is a level before it is rounded down, in fixed point. A margin is added that covers its errors: in
# a level's range, one unit each from rounding the sum and the slope, and a half each from the result's two roundings.
ESTIMATE_BITS = 16  # of its fraction
MARGIN = 4

LAYOUT = struct.Struct("".join("f" if kind is float else "I" for kind in Parameters.__annotations__.values()))
TAIL_ROLES = tuple(f"tail {index}" for index in range(6))
ROLES = ("x", "y", "z", "residual", "head", "before", "add", "after", *TAIL_ROLES)  # a group's inputs, then its nodes


class TailStep(NamedTuple):
    """A binary function's other operand is a row of float32 constants."""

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
    clips: bool = False  # stored bytes may have a narrower range than 0 to 255


class EpilogueArguments(NamedTuple):
    out: Pointer
    out_pitch: int
    residual: Pointer
    residual_pitch: int
    discard: Pointer  # where a tile's rows outside the map are stored
    parameters: Pointer  # `Parameters` for each of `ROLES`, up to the last that there is
    bias: Pointer  # what each channel's sum starts from
    multipliers: Pointer
    shifts: Pointer
    late_bias: Pointer
    slopes: Pointer  # float32: with an intercept for sums of each sign, the line that estimates a level
    intercepts: Pointer
    intercepts_if_negative: Pointer
    tail: Pointer  # a row for each binary step
    tail_pitch: int
