"""Depthwise convolution, and groups narrower than a vector."""

from dataclasses import dataclass
from typing import NamedTuple

from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.epilogue import Epilogue, EpilogueArguments
from zoo_neon.instructions import Lanewise


@dataclass(frozen=True)
class Direct(Spec):
    """Rows are one image's lines, of which a tile has `lines`."""

    source = "direct:direct"
    instruction: Lanewise
    epilogue: Epilogue
    size: tuple[int, ...]
    stride: tuple[int, ...]
    group: int  # in words
    lines: int
    holds_weights: bool  # in registers
    line_words: bool  # each line of the window is one word of bytes, which takes a single dot product
    depth: int = 1  # channels in a word
    chains: int = 1  # partial sums for each pixel, since one long sum would wait on itself


class DirectArguments(NamedTuple):
    x: Pointer
    pitch: int
    padding: Pointer  # one line
    height: int
    width: int
    channels: int
    top: int
    left: int
    out_width: int
    epilogue: EpilogueArguments
    weights: Pointer  # (vectors, taps, group, lanes)


@dataclass(frozen=True)
class WideDepthwise(Spec):
    """Rows are one image's lines, no more in a call than the block has room for."""

    source = "wide_depthwise:wide_depthwise"
    instruction: Lanewise
    epilogue: Epilogue
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    pixels: int  # in a tile

    @property
    def columns(self) -> int:
        """That a tile reads."""
        return (self.pixels - 1) * self.stride[1] + (self.size[1] - 1) * self.dilation[1] + 1


class WideDepthwiseArguments(NamedTuple):
    direct: DirectArguments
    block: Pointer  # (lines, columns) vectors
    window_lines: int  # told at run time, so that LLVM leaves their loop rolled
