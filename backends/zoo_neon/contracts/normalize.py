"""Layer, group and instance norm."""

from dataclasses import dataclass
from typing import NamedTuple

from zoo.graph import DType
from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.epilogue import Epilogue, EpilogueArguments

CHUNK_PIXELS = 256


@dataclass(frozen=True)
class LayerNorm(Spec):
    """Each row by its own statistics."""

    source = "normalize:layer_norm"
    dtype: DType
    epilogue: Epilogue


class NormArguments(NamedTuple):
    x: Pointer
    pitch: int
    channels: int
    scale: Pointer
    shift: Pointer
    epilogue: EpilogueArguments


@dataclass(frozen=True)
class ChunkMoments(Spec):
    """The first of three steps for maps that share statistics. Rows are chunks, numbered on through the maps."""

    source = "normalize:chunk_moments"
    dtype: DType
    lanes: int


@dataclass(frozen=True)
class GroupCoefficients(Spec):
    """The second. Rows are maps, and columns are groups."""

    source = "normalize:group_coefficients"


@dataclass(frozen=True)
class Rescale(Spec):
    """The third. Rows are chunks."""

    source = "normalize:rescale"
    dtype: DType
    epilogue: Epilogue
    lanes: int


class GroupNormArguments(NamedTuple):
    norm: NormArguments
    pixels: int  # in a map
    chunks: int  # in a map
    group: int  # channels
    padded: int  # the channels, in whole vectors
    moments: Pointer  # (maps, chunks, 2, padded) float64: the sums of the values and of their squares
    coefficients: Pointer  # (maps, 3, padded) float32: the result is (x - first) * second + third
