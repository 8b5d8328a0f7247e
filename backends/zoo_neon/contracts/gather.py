"""Whatever combines a window of pixels channel by channel."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from zoo.graph import DType
from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.epilogue import Epilogue, EpilogueArguments

GatherFunction = Literal["max", "min", "sum", "mean", "l2", "blend", "depthwise"]
NEUTRAL = {"max": -math.inf, "min": math.inf, "sum": 0, "mean": 0, "l2": 0, "blend": 0, "depthwise": 0}


@dataclass(frozen=True)
class Gather(Spec):
    """Rows are lines, numbered on through the batch, and columns are channels."""

    source = "gather:gather"
    dtype: DType
    epilogue: Epilogue
    function: GatherFunction
    vectors: int


@dataclass(frozen=True)
class SmallGather(Spec):
    """A pool or a resize whose window is unrolled, so that each pixel finds its taps once for all of its channels."""

    source = "gather:small_gather"
    dtype: DType
    epilogue: Epilogue
    function: GatherFunction
    taps: tuple[int, int]
    lanes: int
    vectors: int  # that are taken at a time


class GatherAxis(NamedTuple):
    """Output i's tap t is at first + i * stride + t * dilation or, in a blend, at positions[i, t]."""

    side: int  # of the input
    length: int  # the number of outputs
    taps: int
    first: int = 0
    stride: int = 0
    dilation: int = 0
    counted_start: int = 0  # the positions that count toward a mean, where some of a window's may not
    counted_stop: int = 0
    positions: Pointer = 0  # (length, taps) int32
    weights: Pointer = 0  # (length, taps) float32


class GatherArguments(NamedTuple):
    x: Pointer
    pitch: int
    padding: Pointer  # one pixel
    down: GatherAxis
    across: GatherAxis
    epilogue: EpilogueArguments
    filters: Pointer  # for depthwise: (taps, channels)
    filters_pitch: int
