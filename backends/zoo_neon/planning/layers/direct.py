"""Depthwise convolution, and groups narrower than a vector."""

import math

from zoo.backend import Group
from zoo.graph import DType, Tensor, ops
from zoo_neon.contracts.direct import Direct, DirectArguments
from zoo_neon.cpu import LANES, VECTORS
from zoo_neon.packing.channelwise import pack_diagonals, word_depth
from zoo_neon.packing.weights import Weights
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.layers.channelwise import Channelwise
from zoo_neon.planning.tasks import Call, Task
from zoo_neon.planning.windows import Windows

MOST_LINES = 4  # in a tile; more would need more addresses than there are registers
FEWEST_LINES_TO_HOLD_WEIGHTS = 3
MOST_UNROLLED_MULTIPLIES = 80  # for one pixel
LONGEST_CHAIN, CHAINS = 12, 5  # a sum of more taps is split into so many, which do not wait for each other
CYCLES_PER_MULTIPLY = 0.7  # of whole vectors


class DirectConvolution(Channelwise):
    channel_unit = LANES

    @staticmethod
    def suits(node: Tensor) -> bool:
        assert isinstance(node.op, ops.Conv)
        x, filters, _ = node.inputs
        group, taps = filters.shape[1], math.prod(filters.shape[2:])
        if not x.shape[3] == node.shape[3] > group or node.op.dilation != (1, 1):
            return False
        depth = word_depth(filters, x.dtype)
        narrow = group < LANES and LANES % group == 0
        beats_gemm = x.dtype != DType.U8 or depth > 1  # which joins narrow integer groups
        return (group == 1 or (narrow and beats_gemm)) and taps * group // depth <= MOST_UNROLLED_MULTIPLIES

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, (channels, group_size, height, width) = self.node.op, self.node.inputs[1].shape
        assert isinstance(op, ops.Conv)
        packed = context.packed(pack_diagonals, Weights.of(self.node), self.x.dtype)
        self.epilogue = EpiloguePlan.of(group, context, packed.bias)
        self.windows, self.weights, self.weight_bytes = Windows.of_conv(self.node), packed.weights, packed.nbytes
        self.cycles = self.node.multiplies / LANES / packed.depth * CYCLES_PER_MULTIPLY

        chains = CHAINS if packed.group == 1 and packed.taps > LONGEST_CHAIN else 1
        sums = packed.group * chains
        kept_columns = max(packed.taps // height - op.stride[1], 1)

        def registers(lines: int) -> int:
            """For the columns that a tile keeps from pixel to pixel, two values that it loads, and its sums."""
            return ((lines - 1) * op.stride[0] + height) * kept_columns + 2 + lines * sums

        holds_weights = sums == 1 and registers(FEWEST_LINES_TO_HOLD_WEIGHTS) + packed.taps <= VECTORS.registers
        free = VECTORS.registers - 1 - (packed.taps if holds_weights else 0)
        self.line_unit = next((lines for lines in range(MOST_LINES, 1, -1) if registers(lines) <= free), 1)
        spec = Direct(
            packed.instruction,
            self.epilogue.spec(channels, LANES),
            (height, width),
            op.stride,
            packed.group,
            self.line_unit,
            holds_weights,
            packed.line_words,
            packed.depth,
            chains,
        )
        self.kernel = context.space.kernel(spec)
        self.method = "optimized3x3" if (group_size, height, width) == (1, 3, 3) else "direct"
        self.detail = f"{self.line_unit}x{LANES}"

    def tasks(self, x: Place, out: Place, residual: Place, blocks: list[tuple[range, range]]) -> list[Task]:
        height, tasks = self.windows.down.length, []
        arguments: dict[int, DirectArguments] = {}
        for lines, channels in blocks:
            task = []
            for image in range(lines.start // height, (lines.stop - 1) // height + 1):
                if image not in arguments:
                    arguments[image] = self._arguments(x, out, residual, image)
                own_lines = range(max(lines.start - image * height, 0), min(lines.stop - image * height, height))
                task.append(Call(self.kernel, arguments[image], own_lines, channels))
            tasks.append(task)
        return tasks

    def _arguments(self, x: Place, out: Place, residual: Place, image: int) -> DirectArguments:
        down, across = self.windows
        if image:
            x = x.after(image * down.side * across.side)
            out, residual = out.after(image * self.windows.per_image), residual.after(image * self.windows.per_image)
        return DirectArguments(
            x.start,
            x.pitch,
            padding=self.context.filled(self.x, 0, across.side * x.pitch),
            height=down.side,
            width=across.side,
            channels=self.x.shape[3],
            top=-down.offsets[0],
            left=-across.offsets[0],
            out_width=across.length,
            epilogue=self.epilogue.arguments(out, residual),
            weights=self.weights,
        )
