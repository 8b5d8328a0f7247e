"""Indirection tables, which list the pixels that each window reads. They are int32, and -1 is padding."""

from dataclasses import dataclass
from typing import NamedTuple

from zoo_neon.contracts import Pointer, Spec


class Source(NamedTuple):
    """A map that is read through a table."""

    x: Pointer
    pitch: int
    table: Pointer  # (rows, taps)
    taps: int
    padding: Pointer  # one pixel


@dataclass(frozen=True)
class Indirection(Spec):
    """Writes a table. Rows are windows, which are numbered on through the batch, as pixels are."""

    source = "indirection:indirection"


class TapAxis(NamedTuple):
    """Window i's tap t is at i * stride + offsets[t]."""

    side: int  # of the map
    length: int  # the number of windows
    stride: int
    offsets: Pointer  # int32, for each tap of the whole window


class IndirectionArguments(NamedTuple):
    table: Pointer
    taps: int
    down: TapAxis
    across: TapAxis
