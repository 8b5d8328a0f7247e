"""Convolutions with few inputs or few outputs, which read a padded copy of a few lines at a time."""

from abc import abstractmethod
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from zoo.backend import Group, Step, ceil_div, round_up
from zoo.graph import DType, Tensor, ops
from zoo_neon import instructions
from zoo_neon.contracts.padded_lines import Images, LinesArguments, PaddedBlock, Stem, Thin
from zoo_neon.cpu import LANES, VECTORS
from zoo_neon.instructions import Lanewise
from zoo_neon.packing.panels import pack_panels
from zoo_neon.packing.thin import pack_thin, thin_instruction
from zoo_neon.packing.weights import Weights
from zoo_neon.planning.addresses import Address, Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.gemm import MULTIPLIES_PER_CYCLE, gemm_cycles
from zoo_neon.planning.layers.base import BandedLayer, Places
from zoo_neon.planning.strided import lanes_for
from zoo_neon.planning.tasks import Call, Stage, Task, split
from zoo_neon.planning.windows import Windows

MOST_INPUTS = 4
MOST_PIXELS = 14  # in a tile
BLOCK_LINES = 8
FARTHEST_OUTSIDE = 64  # that a window may reach or stride, since the block holds all that lies between
CHANNELS_LAST = ops.Transpose((0, 2, 3, 1))

# For few outputs, in multiplies of whole vectors.
LOAD_COST = 0.7  # of a vector of inputs, which may lie across two cache lines
FOLDING_COST = 3  # to add up one sum's lanes
COPYING_COST = 5  # for each vector of the input
MOST_THIN_COST = 0.85  # as a share of a matrix product's


class OnPaddedLines(BandedLayer):
    """A subclass packs its weights and chooses its kernel."""

    method = "direct"
    planes = panel_count = 1
    pixels: int  # in a tile
    epilogue: EpiloguePlan
    kernel: Address
    weights: Address

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        self.windows, (_, self.height, self.width, inputs) = Windows.of_conv(self.node), self.x.shape
        self.pixel_bytes = inputs * self.x.dtype.storage.itemsize

    @abstractmethod
    def _steps_in_line(self, plane_bytes: int) -> Sequence[int]:
        """Where each step reads, from the start of a window's line."""

    def stages(self, places: Places) -> list[Stage]:
        arguments = self._arguments(places[self.x], places[self.output], self.residual_place(places))
        tasks = self.context.tasks_for(self.context.batch * self.cycles)
        bands = split(range(self.context.batch * self.windows.down.length), tasks)
        columns = split(range(self.panel_count), tasks // len(bands))
        return [[[Call(self.kernel, arguments, lines, part)] for lines in bands for part in columns]]

    def band(self, x: Place, out: Place, residual: Place, lines: range) -> Task:
        return [Call(self.kernel, self._arguments(x, out, residual), lines, range(self.panel_count))]

    def _arguments(self, x: Place, out: Place, residual: Place) -> LinesArguments:
        (down, across), space = self.windows, self.context.space
        top, left = -down.offsets[0], -across.offsets[0]
        columns_read = (round_up(across.length, self.pixels) - 1) * across.stride + across.offsets[-1] + 1
        pitch = round_up((left + max(columns_read, self.width)) * self.pixel_bytes, 4 * LANES)
        line_bytes, reach = self.planes * pitch, top + down.offsets[-1] + 1
        lines = min(BLOCK_LINES, down.length)
        block = space.local("padded lines", ((lines - 1) * down.stride + reach) * line_bytes + 4 * LANES)
        offsets = [(top + line) * line_bytes + at for line, at in product(down.offsets, self._steps_in_line(pitch))]
        pixel_pitch = x.pitch if self.x is self.node.inputs[0] else self.pixel_bytes
        padding = self.context.filled(self.x, 0, 4 * LANES)
        return LinesArguments(
            Images(x.start, self.planes, self.height, self.width, pixel_pitch, self.pixel_bytes, padding),
            PaddedBlock(block, pitch, top, left * self.pixel_bytes, lines, down.stride, reach),
            space.constant(array("i", offsets).tobytes()),
            len(offsets),
            self.weights,
            down.length,
            across.length,
            self.node.shape[3],
            self.epilogue.arguments(out, residual),
        )


def _fits_a_block(node: Tensor) -> bool:
    op = node.op
    if not isinstance(op, ops.Conv) or node.method_hint or op.groups > 1:
        return False
    return max(*op.window(node.inputs[1].shape), *op.stride, *op.padding[0], *op.padding[1]) <= FARTHEST_OUTSIDE


class StemConvolution(OnPaddedLines):
    """A network's first, which has only a photo's few channels to sum over."""

    @staticmethod
    def suits(node: Tensor) -> bool:
        if not _fits_a_block(node):
            return False
        x, filters, _ = node.inputs
        if x.shape[3] > MOST_INPUTS or filters.shape[2:] == (1, 1):
            return False
        quantization = filters.type.quantization
        signed_bytes = filters.dtype == DType.I8 and not (quantization and quantization.offset)
        by_lanes = isinstance(instructions.for_gemm(x.dtype, x.shape[3], node.shape[3]), Lanewise)
        return by_lanes and (x.dtype == DType.F32 or signed_bytes)

    def __init__(self, group: Group, context: Context, transpose: Tensor | None = None) -> None:
        """Given the `transpose` that makes its input of an NCHW one, it reads that one instead."""
        super().__init__(group, context)
        self.panels = panels = context.packed(pack_panels, Weights.of(self.node), self.x.dtype, 1, True, False)
        self.weights, self.weight_bytes, self.panel_count = panels.weights, panels.nbytes, panels.total
        self.epilogue = EpiloguePlan.of(group, context, panels.bias)
        self.cycles = gemm_cycles(panels, self.windows.per_image)
        self.transpose = transpose
        if transpose:
            self.x, self.planes = transpose.inputs[0], self.x.shape[3]
            self.pixel_bytes //= self.planes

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

    def _steps_in_line(self, plane_bytes: int) -> Sequence[int]:
        word_stride = plane_bytes if self.transpose else self.panels.instruction.word_bytes
        columns = self.windows.across.offsets
        return [
            word * word_stride + (column - columns[0]) * self.pixel_bytes
            for word, column in product(range(self.panels.words), columns[:: self.slides])
        ]


class ThinConvolution(OnPaddedLines):
    """One whose outputs would leave most of a vector idle, such as the last of a network that gives an image."""

    @staticmethod
    def suits(node: Tensor) -> bool:
        if not _fits_a_block(node) or node.shape[3] > LANES // 2:
            return False
        assert isinstance(node.op, ops.Conv)
        outputs, inputs, height, width = node.inputs[1].shape
        words = height * width * ceil_div(inputs, instructions.for_gemm(node.dtype, inputs, outputs).depth)
        return node.op.dilation == (1, 1) and _thin_cost(node) < MOST_THIN_COST * words

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        packed, outputs = context.packed(pack_thin, Weights.of(self.node), self.x.dtype), self.node.shape[3]
        self.weights, self.weight_bytes = packed.weights, packed.nbytes
        self.epilogue = EpiloguePlan.of(group, context, packed.bias)
        self.cycles = self.windows.per_image * _thin_cost(self.node) / MULTIPLIES_PER_CYCLE
        self.vector_bytes = LANES * packed.depth * self.x.dtype.storage.itemsize  # of inputs

        # Whole squares of sums, as many as the registers hold beside the weights.
        pixels_per_square = LANES >> (outputs - 1).bit_length()
        most_pixels = min(LANES, (VECTORS.registers - outputs - 2) // outputs)
        self.pixels = max(1, most_pixels // pixels_per_square) * pixels_per_square
        lanes = lanes_for(outputs) if self.x.dtype == DType.F32 else LANES
        spec = Thin(
            packed.instruction,
            self.epilogue.spec(outputs, lanes),
            self.pixels,
            outputs,
            self.windows.across.stride * self.pixel_bytes,
            whole_words=packed.depth > 1,
            masks=packed.masks,
            lanes=lanes,
        )
        self.kernel = context.space.kernel(spec)
        self.detail = f"{self.pixels}x{outputs} {packed.instruction.name}"

    def _steps_in_line(self, plane_bytes: int) -> Sequence[int]:
        return range(0, len(self.windows.across.offsets) * self.pixel_bytes, self.vector_bytes)


def _thin_cost(node: Tensor) -> float:
    """Of one pixel, in multiplies of whole vectors."""
    assert isinstance(node.op, ops.Conv)
    x, filters, _ = node.inputs
    outputs, inputs, height, width = filters.shape
    steps = height * ceil_div(width * inputs, LANES * thin_instruction(filters, x.dtype)[1])
    down, across = node.op.stride
    copied_lines = ((BLOCK_LINES - 1) * down + height) / BLOCK_LINES
    copied_vectors = copied_lines * across * inputs * x.dtype.storage.itemsize / (4 * LANES)
    return steps * (outputs + LOAD_COST) + outputs * FOLDING_COST + copied_vectors * COPYING_COST
