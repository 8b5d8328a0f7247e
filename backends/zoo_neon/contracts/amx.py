"""The matrix product on AMX, and the staging of its inputs.

A tile's rows must be evenly spaced, which the pixels of an indirection table are not. So a block of rows is first
copied to the thread's own memory, in one or more planes. Each tap of a window then reads a plane from some row on.
"""

from dataclasses import dataclass
from typing import NamedTuple

from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.epilogue import Epilogue, EpilogueArguments
from zoo_neon.contracts.indirection import Source
from zoo_neon.instructions.amx import SIDE, SUMS_PITCH, Amx
from zoo_neon.instructions.tile_registers import STATE_BYTES

SCRATCH_BYTES = STATE_BYTES + SIDE * SUMS_PITCH


class Staged(NamedTuple):
    """(the call's rows, planes, groups, words, pieces), of a tile's row each."""

    start: Pointer
    pitch: int
    plane_bytes: int
    words: int  # in a group


@dataclass(frozen=True)
class AmxInput(Spec):
    """Columns are groups. Each of the source's taps makes a plane, or each line of them if it `folds`."""

    source = "amx:amx_input"
    instruction: Amx
    folds: bool


class AmxInputArguments(NamedTuple):
    source: Source
    staged: Staged
    channels: int  # in a group of one pixel
    line_taps: int  # that are folded
    line: Pointer  # room for those, side by side
    stop_pixel: int  # from here on the map may not exist. Only rows that are dropped read so far.


@dataclass(frozen=True)
class AmxProduct(Spec):
    """Columns are panels of weights, each (words, taps) steps."""

    source = "amx:amx_product"
    instruction: Amx
    epilogue: Epilogue


class AmxProductArguments(NamedTuple):
    staged: Staged
    epilogue: EpilogueArguments
    taps: int
    tap_offsets: Pointer  # int64, from a staged row to each of its taps
    weights: Pointer
    panels_per_group: int
    group_outputs: int
    span: int  # the panels that each tile of pixels meets before the next tile is taken
    targets: Pointer  # each row's pixel, or -1 to drop it
    scratch: Pointer
    weights_stop: Pointer  # of those that this thread goes on to read, and which are worth prefetching
