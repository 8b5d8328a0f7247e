"""Resizes and normalises a whole photo in one call."""

from dataclasses import dataclass
from typing import NamedTuple

from zoo_neon.contracts import Pointer, Spec


@dataclass(frozen=True)
class Resample(Spec):
    source = "resample:resample"
    fraction_bits: int
    rows_at_once: int


class ResampleAxis(NamedTuple):
    starts: Pointer  # (length,) int32
    weights: Pointer  # (length, taps) int32
    length: int
    taps: int


class ResampleArguments(NamedTuple):
    across: ResampleAxis
    down: ResampleAxis
    pixels: Pointer  # of four bytes each, with no slack
    pixels_pitch: int
    first_row: int  # of those that `down` reads
    stop_row: int
    between: Pointer  # those rows after `across`, at three bytes a pixel and one to spare
    between_pitch: int
    scale: Pointer
    shift: Pointer
    out: Pointer
    out_pitch: int
