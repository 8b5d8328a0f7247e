"""A function of one or two strided operands, and the strided copy."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from zoo.graph import DType
from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.epilogue import Epilogue, EpilogueArguments

FEW_LANES = 4  # for short runs, and for values that are loaded one by one

Spacing = Literal["adjacent", "repeated", "strided", "any"]  # "any" looks at the stride as it runs


@dataclass(frozen=True)
class Elementwise(Spec):
    """Rows index a table of offsets, columns a second axis, and the third is run whole."""

    source = "elementwise:elementwise"
    dtypes: tuple[DType, ...]
    epilogue: Epilogue
    function: str | None
    spacings: tuple[Spacing, ...]  # of each operand's values along a run
    lanes: int
    vectors: int = 1  # that are taken at a time


class Operand(NamedTuple):
    start: Pointer
    column_stride: int
    stride: int


class ElementwiseArguments(NamedTuple):
    x: Operand
    y: Operand
    residual: Operand
    out: Operand
    offsets: Pointer  # (rows, 4) int64, in the order above
    length: int
    block: int  # of each run, that every column does before any goes on
    epilogue: EpilogueArguments
