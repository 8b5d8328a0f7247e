"""Weights for AMX, in panels of `SIDE` output channels."""

from typing import NamedTuple

import numpy as np

from zoo.backend import ceil_div
from zoo.graph import DType, Tensor
from zoo_neon.instructions.amx import SIDE, Amx
from zoo_neon.packing.block import Packed
from zoo_neon.packing.weights import Bias, Weights, pack_bias, wide_values


class AmxLayout(NamedTuple):
    """How a layer's filters fill the tiles."""

    instruction: Amx
    groups: int
    channels: int  # of a group's input
    outputs: int  # in a group
    taps: int
    line_taps: int  # that are folded into one, whose inputs are theirs side by side

    @classmethod
    def of(cls, filters: Tensor, groups: int, instruction: Amx) -> "AmxLayout":
        """Narrow integer groups are joined to fill a panel. Floats are not, since a NaN would cross over."""
        outputs, channels, height, width = (*filters.shape, 1, 1)[:4]
        line_taps = width if groups == 1 and channels <= instruction.depth // 2 else 1
        fitting = SIDE * groups // outputs if instruction.dtype == DType.U8 else 1
        joined = max((count for count in range(1, fitting + 1) if groups % count == 0), default=1)
        groups //= joined
        return cls(instruction, groups, channels * joined, outputs // groups, height * width // line_taps, line_taps)

    @property
    def words(self) -> int:
        return ceil_div(self.channels * self.line_taps, self.instruction.depth)

    @property
    def panels_per_group(self) -> int:
        return ceil_div(self.outputs, SIDE)

    @property
    def panels(self) -> int:
        return self.groups * self.panels_per_group

    @property
    def panel_bytes(self) -> int:
        return self.words * self.taps * self.instruction.step_bytes

    @property
    def nbytes(self) -> int:
        return self.panels * self.panel_bytes


class AmxWeights(NamedTuple):
    bias: Bias
    weights: Packed  # (groups, panels, words, taps) steps


def pack_amx(weights: Weights, layout: AmxLayout) -> AmxWeights:
    filters = wide_values(weights.filters)
    instruction, groups, channels, outputs, taps, line_taps = layout
    if (joined := channels // filters.shape[1]) > 1:
        sets = filters.reshape(groups, joined, outputs // joined, filters.shape[1], taps)
        grouped = np.einsum("gjoit,jk->gjokit", sets, np.eye(joined, dtype=filters.dtype))
    else:
        grouped = np.moveaxis(filters.reshape(groups, outputs, channels, taps, line_taps), -1, 2)
    grouped = grouped.reshape(groups, outputs, line_taps * channels, taps)
    missing_outputs, missing_inputs = -outputs % SIDE, -grouped.shape[2] % instruction.depth
    if missing_outputs or missing_inputs:
        grouped = np.pad(grouped, ((0, 0), (0, missing_outputs), (0, missing_inputs), (0, 0)))
    steps = grouped.reshape(layout.panels, SIDE, layout.words, instruction.depth, taps)
    return AmxWeights(pack_bias(weights, filters), instruction.pack(steps.transpose(0, 2, 4, 1, 3)))
