"""Softmax, or a reduction, along each row."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from zoo.graph import DType
from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.epilogue import Epilogue, EpilogueArguments


@dataclass(frozen=True)
class Rowwise(Spec):
    source = "rowwise:rowwise"
    dtype: DType
    epilogue: Epilogue
    function: Literal["softmax", "max", "min", "sum", "mean"]


class RowwiseArguments(NamedTuple):
    x: Pointer
    pitch: int
    epilogue: EpilogueArguments
