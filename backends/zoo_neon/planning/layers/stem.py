"""A network's first convolution."""

from array import array
from dataclasses import replace
from itertools import product

from zoo.backend import Group, Step, round_up
from zoo.graph import DType, Tensor, ops
from zoo_neon import instructions
from zoo_neon.contracts.stem import Stem, StemArguments, StemBlock, StemInput
from zoo_neon.cpu import LANES, VECTORS
from zoo_neon.instructions import Lanewise
from zoo_neon.packing.panels import pack_panels
from zoo_neon.packing.weights import Weights
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.gemm import gemm_cycles
from zoo_neon.planning.layers.base import BandedLayer, Places
from zoo_neon.planning.tasks import Call, Stage, Task, split
from zoo_neon.planning.windows import Windows

MOST_INPUTS = 4
MOST_PIXELS = 14  # in a tile
BLOCK_LINES = 8
FARTHEST_OUTSIDE = 64  # that a window may reach or stride, since the block holds all that lies between
CHANNELS_LAST = ops.Transpose((0, 2, 3, 1))


class StemConvolution(BandedLayer):
    method = "direct"

    @staticmethod
    def suits(node: Tensor) -> bool:
        op, x = node.op, node.inputs[0]
        if not isinstance(op, ops.Conv) or node.method_hint or op.groups > 1 or x.shape[3] > MOST_INPUTS:
            return False
        filters = node.inputs[1]
        window, quantization = op.window(filters.shape), filters.type.quantization
        if window == (1, 1) or max(*window, *op.stride, *op.padding[0], *op.padding[1]) > FARTHEST_OUTSIDE:
            return False
        signed_bytes = filters.dtype == DType.I8 and not (quantization and quantization.offset)
        by_lanes = isinstance(instructions.for_gemm(x.dtype, x.shape[3], node.shape[3]), Lanewise)
        return by_lanes and (x.dtype == DType.F32 or signed_bytes)

    def __init__(self, group: Group, context: Context, transpose: Tensor | None = None) -> None:
        """Given the `transpose` that makes its input of an NCHW one, it reads that one instead."""
        super().__init__(group, context)
        self.transpose, (_, self.height, self.width, inputs) = transpose, self.x.shape
        self.panels = panels = context.packed(pack_panels, Weights.of(self.node), self.x.dtype, 1, True, False)
        self.epilogue, self.windows = EpiloguePlan.of(group, context, panels.bias), Windows.of_conv(self.node)
        self.cycles, self.weight_bytes = gemm_cycles(panels, self.windows.per_image), panels.nbytes
        self.x, self.planes = (transpose.inputs[0], inputs) if transpose else (self.x, 1)
        self.pixel_bytes = inputs // self.planes * self.x.dtype.storage.itemsize

        # A tile one vector wide would load a word for each multiply, so it takes a whole line of the window in a step.
        columns = self.windows.across.offsets
        self.slides = len(columns) if panels.vectors == 1 and len(columns) <= VECTORS.registers // 3 else 1
        slides = tuple((column - columns[0]) * self.pixel_bytes for column in columns[: self.slides])
        self.pixels = min(MOST_PIXELS, (VECTORS.registers - 2) // panels.vectors - self.slides)
        if width := context.if_fixed(self.node.shape[2]):
            self.pixels = min(range(self.pixels, 0, -1), key=lambda n: round_up(width, n) * (1 + 2 / n))
        epilogue = self.epilogue.spec(panels.outputs, panels.vectors * LANES)
        spacing = self.windows.across.stride * self.pixel_bytes
        assert isinstance(panels.instruction, Lanewise)
        spec = Stem(panels.instruction, epilogue, self.pixels, panels.vectors, spacing, slides)
        self.kernel = context.space.kernel(spec)
        self.detail = f"{self.pixels}x{panels.vectors * LANES} {panels.instruction.name}"

    @property
    def step(self) -> Step:
        step = super().step
        return replace(step, nodes=(self.transpose, *step.nodes)) if self.transpose else step

    def stages(self, places: Places) -> list[Stage]:
        arguments = self._arguments(places[self.x], places[self.output], self.residual_place(places))
        tasks = self.context.tasks_for(self.context.batch * self.cycles)
        bands = split(range(self.context.batch * self.windows.down.length), tasks)
        columns = split(range(self.panels.total), tasks // len(bands))
        return [[[Call(self.kernel, arguments, lines, part)] for lines in bands for part in columns]]

    def band(self, x: Place, out: Place, residual: Place, lines: range) -> Task:
        return [Call(self.kernel, self._arguments(x, out, residual), lines, range(self.panels.total))]

    def _arguments(self, x: Place, out: Place, residual: Place) -> StemArguments:
        (down, across), panels, space = self.windows, self.panels, self.context.space
        top, left = -down.offsets[0], -across.offsets[0]
        columns_read = (round_up(across.length, self.pixels) - 1) * across.stride + across.offsets[-1] + 1
        pitch = round_up((left + max(columns_read, self.width)) * self.pixel_bytes, 4 * LANES)
        line_bytes, reach = self.planes * pitch, top + down.offsets[-1] + 1
        block = space.local("stem", ((BLOCK_LINES - 1) * down.stride + reach) * line_bytes + 4 * LANES)
        word_stride = pitch if self.transpose else panels.instruction.word_bytes
        offsets = [
            (top + line) * line_bytes + word * word_stride + (left + column) * self.pixel_bytes
            for line, word, column in product(down.offsets, range(panels.words), across.offsets[:: self.slides])
        ]
        pixel_pitch = self.pixel_bytes if self.transpose else x.pitch
        padding = self.context.filled(self.x, 0, 4 * LANES)
        return StemArguments(
            StemInput(x.start, self.planes, self.height, self.width, pixel_pitch, self.pixel_bytes, padding),
            StemBlock(block, pitch, top, left * self.pixel_bytes, BLOCK_LINES, down.stride, reach),
            space.constant(array("i", offsets).tobytes()),
            len(offsets),
            panels.weights,
            down.length,
            across.length,
            panels.outputs,
            self.epilogue.arguments(out, residual),
        )
