"""Convolutions with few inputs or few outputs, which read a padded copy of a few lines at a time.

Rows are lines, numbered on through the batch, and columns are panels of weights.
"""

from dataclasses import dataclass
from typing import NamedTuple

from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.epilogue import Epilogue, EpilogueArguments
from zoo_neon.instructions import Lanewise


@dataclass(frozen=True)
class Stem(Spec):
    """For few inputs. Each lane has an output, as in a matrix product."""

    source = "padded_lines:stem"
    instruction: Lanewise
    epilogue: Epilogue
    pixels: int  # in a tile
    vectors: int
    spacing: int  # bytes from one pixel's window to the next's
    slides: tuple[int, ...]  # the offsets of the columns that one step takes


@dataclass(frozen=True)
class Thin(Spec):
    """For few outputs. Each lane has a word of a window's line, and the lanes are added up at the end."""

    source = "padded_lines:thin"
    instruction: Lanewise
    epilogue: Epilogue
    pixels: int
    outputs: int
    spacing: int
    whole_words: bool  # if not, each lane has one input, widened
    masks: bool  # a step's weights end with a mask, since what follows a window's line may be NaN
    lanes: int  # that are stored


class Images(NamedTuple):
    """Images of planes of lines. NHWC has one plane, and NCHW one for each channel."""

    start: Pointer
    planes: int
    height: int
    width: int
    pitch: int  # of pixels
    pixel_bytes: int
    padding: Pointer  # one vector


class PaddedBlock(NamedTuple):
    """A padded copy of the input's lines, as (lines, planes, pixels)."""

    start: Pointer
    pitch: int  # of one plane's line
    top: int
    left_bytes: int
    lines: int  # of the output, that it has room for
    stride: int
    reach: int  # the lines that one window spans


class LinesArguments(NamedTuple):
    x: Images
    block: PaddedBlock
    offsets: Pointer  # int32: where in the block, from a window's corner, each step reads
    steps: int
    weights: Pointer
    out_height: int
    out_width: int
    outputs: int
    epilogue: EpilogueArguments
