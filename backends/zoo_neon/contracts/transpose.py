"""Transposes matrices of elements of any type."""

from dataclasses import dataclass
from typing import NamedTuple

from zoo_neon.contracts import Pointer, Spec


@dataclass(frozen=True)
class Transpose(Spec):
    """Rows index a table of offsets and columns a second axis, as in `Elementwise`. Each pair has one matrix."""

    source = "transpose:transpose"
    itemsize: int


class Matrices(NamedTuple):
    start: Pointer
    column_stride: int
    pitch: int


class TransposeArguments(NamedTuple):
    x: Matrices
    out: Matrices
    offsets: Pointer  # as in `ElementwiseArguments`
    height: int  # of a matrix of x
    width: int
