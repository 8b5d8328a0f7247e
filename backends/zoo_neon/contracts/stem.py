"""A network's first convolution, which has only a photo's few channels to sum over."""

from dataclasses import dataclass
from typing import NamedTuple

from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.epilogue import Epilogue, EpilogueArguments
from zoo_neon.instructions import Lanewise


@dataclass(frozen=True)
class Stem(Spec):
    """Rows are lines, numbered on through the batch, and columns are panels of weights."""

    source = "stem:stem"
    instruction: Lanewise
    epilogue: Epilogue
    pixels: int  # in a tile
    vectors: int
    spacing: int  # bytes from one pixel's window to the next's
    slides: tuple[int, ...]  # the offsets of the columns that one step takes


class StemInput(NamedTuple):
    """Images of planes of lines. NHWC has one plane, and NCHW one for each channel."""

    start: Pointer
    planes: int
    height: int
    width: int
    pitch: int  # of pixels
    pixel_bytes: int
    padding: Pointer  # one vector


class StemBlock(NamedTuple):
    """A padded copy of the input's lines, as (lines, planes, pixels)."""

    start: Pointer
    pitch: int  # of one plane's line
    top: int
    left_bytes: int
    lines: int  # of the output, that it has room for
    stride: int
    reach: int  # the lines that one window spans


class StemArguments(NamedTuple):
    x: StemInput
    block: StemBlock
    offsets: Pointer  # int32: where in the block, from a window's corner, each step reads
    steps: int
    weights: Pointer
    out_height: int
    out_width: int
    outputs: int
    epilogue: EpilogueArguments
