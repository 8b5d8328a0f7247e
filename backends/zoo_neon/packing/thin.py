"""Filters with few outputs, for the kernel whose lanes lie along a window's line."""

from typing import NamedTuple

import numpy as np

from zoo.graph import DType, Tensor
from zoo_neon import instructions
from zoo_neon.cpu import LANES
from zoo_neon.instructions import Lanewise
from zoo_neon.packing.block import Packed
from zoo_neon.packing.channelwise import stored_depth
from zoo_neon.packing.weights import Bias, Weights, pack_bias, wide_values


class ThinFilters(NamedTuple):
    bias: Bias
    weights: Packed  # (lines, vectors in a line, outputs and then any mask, a vector)
    instruction: Lanewise
    depth: int
    masks: bool
    nbytes: int


def thin_instruction(filters: Tensor, dtype: DType) -> tuple[Lanewise, int]:
    """With the inputs that each of its lanes takes."""
    if (depth := stored_depth(filters, dtype)) > 1:
        return instructions.for_words(dtype), depth
    if dtype == DType.U8 and (on_shorts := instructions.for_shorts()):
        return on_shorts, on_shorts.depth
    return instructions.for_widened(dtype), 1


def pack_thin(weights: Weights, dtype: DType) -> ThinFilters:
    filters, (instruction, depth) = wide_values(weights.filters), thin_instruction(weights.filters, dtype)
    stored = filters
    if depth > 1:
        stored = filters.astype(np.int16) if instruction.reads_shorts else weights.filters.read()
    outputs, _, height, _ = filters.shape
    lines = stored.transpose(2, 0, 3, 1).reshape(height, outputs, -1)
    lines = np.ascontiguousarray(lines).view(f"i{stored.itemsize}")
    missing = -lines.shape[2] % (LANES * depth)
    masks = bool(missing) and dtype != DType.U8
    if masks:
        lines = np.pad(lines, ((0, 0), (0, 1), (0, 0)), constant_values=-1)
    vectors = np.pad(lines, ((0, 0), (0, 0), (0, missing))).reshape(*lines.shape[:2], -1, LANES * depth)
    bias = pack_bias(weights, filters, instruction.input_shift)
    return ThinFilters(bias, vectors.swapaxes(1, 2), instruction, depth, masks, vectors.nbytes)
