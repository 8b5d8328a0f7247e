"""Weights for the matrix product, in panels: each has a tile's output channels, in the order that it reads them."""

from typing import NamedTuple

import numpy as np

from zoo.backend import ceil_div, round_up
from zoo.graph import DType
from zoo_neon import instructions
from zoo_neon.cpu import LANES
from zoo_neon.instructions import Instruction
from zoo_neon.instructions.paired import Paired
from zoo_neon.packing.block import Packed
from zoo_neon.packing.paired import Balancing, balanced_panels
from zoo_neon.packing.weights import Bias, Weights, pack_bias, wide_values

TapChoice = tuple[tuple[int, ...], tuple[int, ...]]  # lines and columns of a filter


class Panels(NamedTuple):
    bias: Bias
    weights: Packed  # (groups * per_group, taps, words, slides, vectors * lanes, depth)
    instruction: Instruction
    groups: int
    inputs: int  # in a group
    outputs: int
    words: int  # in a tap
    steps: int  # of the instruction, through a whole panel
    vectors: int
    per_group: int
    offset: int  # added to each weight
    span: int  # the panels that are read together to skip zeros, or 0 if they are not skipped
    balancing: Balancing = Balancing()

    @property
    def total(self) -> int:
        return self.groups * self.per_group

    @property
    def panel_bytes(self) -> int:
        return self.steps * self.vectors * self.instruction.vector_bytes

    @property
    def nbytes(self) -> int:
        return self.total * self.panel_bytes


def pack_panels(
    weights: Weights,
    dtype: DType,
    groups: int = 1,
    slides: bool = False,
    sparse: bool = False,
    taps: TapChoice | None = None,
) -> Panels:
    """`slides` is for a tile that slides along its window. `sparse` is for inputs of which many may be zero."""
    filters = wide_values(weights.filters)
    if filters.ndim == 2:
        filters = filters[:, :, None, None]
    if taps:
        filters = filters[:, :, list(taps[0])][..., list(taps[1])]
    grouped = _by_group(filters, groups, filters.shape[3] if slides else 1)
    groups, outputs, tap_count, slide_count, inputs = grouped.shape

    instruction = instructions.for_gemm(dtype, inputs, outputs)
    offset = instruction.weight_offset(filters)
    vectors, span = instruction.tile_width(outputs, spare=1 if offset else 0), 0
    if sparse and groups == slide_count == 1 and not offset:
        skipping_tile = instruction.skipping_tile(inputs, outputs)
        if skipping_tile and np.isfinite(filters).all():  # zero times infinity is NaN
            vectors, span = skipping_tile

    width, words = vectors * LANES, ceil_div(inputs, instruction.depth)
    per_group = round_up(outputs, max(span, 1) * width) // width
    missing_outputs, missing_inputs = per_group * width - outputs, words * instruction.depth - inputs
    if missing_outputs or missing_inputs:
        grouped = np.pad(grouped, ((0, 0), (0, missing_outputs), (0, 0), (0, 0), (0, missing_inputs)))
    if offset:
        grouped = grouped + offset
    panels = grouped.reshape(groups * per_group, width, tap_count, slide_count, words, instruction.depth)
    return Panels(
        pack_bias(weights, filters, instruction.input_shift),
        instruction.pack(panels.transpose(0, 2, 4, 3, 1, 5)),
        instruction,
        groups=groups,
        inputs=inputs,
        outputs=outputs,
        words=words,
        steps=tap_count * words * slide_count,
        vectors=vectors,
        per_group=per_group,
        offset=offset,
        span=span,
    )


def pack_paired(weights: Weights) -> Panels:
    """A whole window is one tap. Weights that cannot be balanced are packed plainly."""
    filters = wide_values(weights.filters)
    instruction, outputs = Paired(DType.F32), len(filters)
    vectors = instruction.tile_width(outputs)
    balanced = balanced_panels(np.moveaxis(filters, 1, -1).reshape(outputs, -1), vectors * LANES)
    if not balanced:
        return pack_panels(weights, DType.F32)
    panels, balancing = balanced
    words = panels.shape[1]
    return Panels(
        pack_bias(weights, filters),
        panels,
        instruction,
        groups=1,
        inputs=filters.shape[1],
        outputs=outputs,
        words=words,
        steps=words,
        vectors=vectors,
        per_group=len(panels),
        offset=0,
        span=0,
        balancing=balancing,
    )


def _by_group(filters: np.ndarray, groups: int, slides: int) -> np.ndarray:
    """OIHW as (groups, outputs, taps, slides, inputs). Narrow integer groups are joined to fill a vector.

    Floats are not, since a NaN times the zero weight between two groups would cross over.
    """
    outputs, inputs, taps = filters.shape[0] // groups, filters.shape[1], filters.shape[2] * filters.shape[3] // slides
    grouped = filters.reshape(groups, outputs, inputs, taps, slides).transpose(0, 1, 3, 4, 2)
    joined = max(count for count in range(1, max(1, LANES // outputs) + 1) if groups % count == 0)
    if filters.dtype.kind == "f" or joined == 1:
        return grouped
    sets = grouped.reshape(groups // joined, joined, *grouped.shape[1:])
    block_diagonal = np.einsum("gjotsi,jk->gjotski", sets, np.eye(joined, dtype=filters.dtype))
    return block_diagonal.reshape(len(sets), joined * outputs, taps, slides, joined * inputs)
