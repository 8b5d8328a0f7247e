"""Filters with few outputs, for the kernel whose lanes lie along a window's line."""

from typing import NamedTuple

import numpy as np

from zoo.graph import DType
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


def pack_thin(weights: Weights, dtype: DType) -> ThinFilters:
    filters, depth = wide_values(weights.filters), stored_depth(weights.filters, dtype)
    instruction = instructions.for_words(dtype) if depth > 1 else instructions.for_widened(dtype)
    stored = weights.filters.read() if depth > 1 else filters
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
