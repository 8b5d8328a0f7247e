"""Filters for the kernels in which each lane has its own output channel's inputs: depthwise, and narrow groups."""

import math
from typing import NamedTuple

import numpy as np

from zoo.graph import DType, Tensor
from zoo_neon import instructions
from zoo_neon.cpu import LANES
from zoo_neon.instructions import Lanewise
from zoo_neon.packing.block import Packed
from zoo_neon.packing.weights import Bias, Weights, pack_bias, wide_values


class Diagonals(NamedTuple):
    """As `Direct` and `DirectArguments` have them."""

    bias: Bias
    weights: Packed
    instruction: Lanewise
    group: int
    taps: int
    depth: int
    line_words: bool
    nbytes: int


class Depthwise(NamedTuple):
    bias: Bias
    weights: Packed  # (taps, channels)


def stored_depth(filters: Tensor, dtype: DType) -> int:
    """How many neighbouring inputs one lane can multiply at once, with the weights as they are stored."""
    instruction, quantization = instructions.for_words(dtype), filters.type.quantization
    as_stored = filters.dtype == instruction.takes_as_stored and not (quantization and quantization.offset)
    return instruction.depth if as_stored else 1


def word_depth(filters: Tensor, dtype: DType) -> int:
    """The same, where a word must not lie across two groups."""
    depth = stored_depth(filters, dtype)
    return depth if filters.shape[1] % depth == 0 else 1


def takes_line_words(filters: Tensor, dtype: DType) -> bool:
    """Whether each line of a depthwise window is one word, as long as the weights fit signed bytes."""
    by_words = instructions.for_words(dtype)
    return by_words.takes_as_stored == DType.I8 and filters.shape[1] == 1 and 1 < filters.shape[3] < by_words.depth


def pack_diagonals(weights: Weights, dtype: DType, slides: bool) -> Diagonals:
    """`slides` is for a window that stays in registers, where a line of it can become a word."""
    filters = wide_values(weights.filters)
    channels, group, _, width = filters.shape
    by_words, depth = instructions.for_words(dtype), word_depth(weights.filters, dtype)
    line_words = bool(
        slides and takes_line_words(weights.filters, dtype) and (filters.astype(np.int8) == filters).all()
    )
    instruction = by_words if line_words or depth > 1 else instructions.for_depthwise(dtype)
    bias = pack_bias(weights, filters, instruction.input_shift)

    if line_words:
        lines = np.pad(filters.astype(np.int8, order="C"), ((0, 0), (0, 0), (0, 0), (0, by_words.depth - width)))
        filters = lines.view(np.int32)
    elif depth > 1:
        channels_last = np.ascontiguousarray(weights.filters.read().transpose(0, 2, 3, 1))
        filters, group = channels_last.view(np.int32).transpose(0, 3, 1, 2), group // depth
    else:
        filters = filters.astype(np.float32, copy=False)
    taps = math.prod(filters.shape[2:])

    # Diagonal d of a lane has the weights from that lane's word to output channel lane ^ (d * depth).
    padded = np.pad(filters.reshape(channels, group, taps), ((0, -channels % LANES), (0, 0), (0, 0)))
    lane = np.arange(len(padded))[:, None]
    output, word = lane ^ (np.arange(group) * depth), lane // depth % group
    diagonals = padded[output, word].reshape(-1, LANES, group, taps).transpose(0, 3, 2, 1)
    return Diagonals(bias, diagonals, instruction, group, taps, depth, line_words, diagonals.nbytes)


def pack_depthwise(weights: Weights) -> Depthwise:
    filters = wide_values(weights.filters)
    return Depthwise(pack_bias(weights, filters), filters.reshape(len(filters), -1).T)
