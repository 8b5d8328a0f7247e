"""Layer, group and instance norm."""

import math

from zoo.backend import Group, ceil_div, round_up
from zoo.graph import ops
from zoo_neon.contracts.normalize import (
    CHUNK_PIXELS,
    ChunkMoments,
    GroupCoefficients,
    GroupNormArguments,
    LayerNorm,
    NormArguments,
    Rescale,
)
from zoo_neon.cpu import LANES
from zoo_neon.packing.weights import pack_wide
from zoo_neon.planning.addresses import Address
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.layers.base import Layer, Places, pixels_of
from zoo_neon.planning.strided import lanes_for
from zoo_neon.planning.tasks import Call, Stage, split

CYCLES_PER_VECTOR = 4
LONGEST_ROW = 8192  # that is summed in float32


class Normalization(Layer):
    method = "normalize"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        assert isinstance(self.node.op, ops.Normalize)
        self.op, self.channels = self.node.op, self.x.shape[-1]
        self.epilogue = EpiloguePlan.of(group, context)
        self.scale, self.shift = (context.packed(pack_wide, x).values for x in self.node.inputs[1:])

    def stages(self, places: Places) -> list[Stage]:
        x, epilogue = places[self.x], self.epilogue.arguments(places[self.output], self.residual_place(places))
        arguments = NormArguments(x.start, x.pitch, self.channels, self.scale, self.shift, epilogue)
        if self.op.axis < len(self.x.shape) - 1 or self.op.groups > 1 or self.channels > LONGEST_ROW:
            return self._in_three_steps(arguments)
        spec = LayerNorm(self.x.dtype, self.epilogue.spec(self.context.if_fixed(self.channels), LANES))
        kernel = self.context.space.kernel(spec)
        return [self._pass(kernel, arguments, self.context.batch * pixels_of(self.x))]

    def _in_three_steps(self, norm: NormArguments) -> list[Stage]:
        space, dtype, lanes = self.context.space, self.x.dtype, lanes_for(self.channels)
        pixels = math.prod(self.x.shape[self.op.axis : -1])
        maps, chunks = self.context.batch * pixels_of(self.x) // pixels, ceil_div(pixels, CHUNK_PIXELS)
        padded = round_up(self.channels, lanes)
        moments, coefficients = space.map(maps * chunks * 2 * padded * 8), space.map(maps * 3 * padded * 4)
        group = self.channels // self.op.groups
        arguments = GroupNormArguments(norm, pixels, chunks, group, padded, moments, coefficients)
        combine = space.kernel(GroupCoefficients())
        parts = split(range(maps), self.context.tasks_for(maps * chunks * self.channels))
        rescale = space.kernel(Rescale(dtype, self.epilogue.spec(self.channels, lanes), lanes))
        return [
            self._pass(space.kernel(ChunkMoments(dtype, lanes)), arguments, maps * chunks),
            [[Call(combine, arguments, part, range(self.op.groups))] for part in parts],
            self._pass(rescale, arguments, maps * chunks),
        ]

    def _pass(self, kernel: Address, arguments: tuple, rows: int) -> Stage:
        """Over the whole input."""
        vectors = self.context.batch * pixels_of(self.x) * ceil_div(self.channels, LANES)
        parts = split(range(rows), self.context.tasks_for(vectors * CYCLES_PER_VECTOR))
        return [[Call(kernel, arguments, part, range(self.channels))] for part in parts]
