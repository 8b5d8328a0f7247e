"""Arithmetic on each element, and the operators that only move elements."""

import math
from collections.abc import Sequence

from zoo.backend import Group, ceil_div, strided_copies
from zoo.graph import Tensor, ops
from zoo_neon.cpu import LANES
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.layers.base import BandedLayer, Layer, Places
from zoo_neon.planning.strided import CYCLES_PER_VECTOR, Copier, TypedView, elementwise
from zoo_neon.planning.tasks import Stage, Task, side_by_side
from zoo_neon.planning.windows import Windows


class OverViews(Layer):
    @property
    def plain_constants(self) -> Sequence[Tensor]:
        return [x for x in self.node.inputs if not x.batched]

    def view(self, x: Tensor, places: Places) -> TypedView:
        return TypedView.of(places[x], (self.context.batch, *x.shape[1:]) if x.batched else x.shape, x.dtype)


class Arithmetic(OverViews):
    method = "elementwise"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        self.epilogue = EpiloguePlan.of(group, context)
        self.function = self.node.op.function if isinstance(self.node.op, ops.Unary | ops.Binary) else None

    def stages(self, places: Places) -> list[Stage]:
        out, operands = self.view(self.output, places), [self.view(x, places) for x in self.node.inputs]
        residual = self.view(self.group.residual, places) if self.group.residual else None
        return [elementwise(out, operands, self.epilogue, self.context, self.function, residual)]


class MapArithmetic(Arithmetic, BandedLayer):
    """Of a map, alone or with values for its channels, such as a squeeze-and-excite gate. It can join strips."""

    @staticmethod
    def suits(node: Tensor) -> bool:
        maps = [x for x in node.inputs if math.prod(x.shape[:-1]) > 1]
        return len(node.shape) == 4 and len(maps) == 1 and maps[0].batched and maps[0].shape == node.shape

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        self.x = max(self.node.inputs, key=lambda x: x.type.size)
        self.windows = Windows.tiling(self.x.shape, (1, 1))
        self.cycles = CYCLES_PER_VECTOR * self.x.type.size / LANES

    def find_operands(self, places: Places) -> None:
        self._others = {x: places[x] for x in self.node.inputs if x is not self.x}

    def band(self, x: Place, out: Place, residual: Place, lines: range) -> Task:
        _, height, width, channels = self.x.shape

        def pixels(tensor: Tensor, place: Place, own: range) -> TypedView:
            return TypedView.of(place.after(own.start * width), (len(own) * width, channels), tensor.dtype)

        def operand(tensor: Tensor, image: int, own: range) -> TypedView:
            if tensor is self.x:
                return pixels(tensor, x, own)
            return TypedView.of(
                self._others[tensor].after(image if tensor.batched else 0), tensor.shape[-1:], tensor.dtype
            )

        task = []
        for image in range(lines.start // height, ceil_div(lines.stop, height)):
            own = range(max(lines.start, image * height), min(lines.stop, (image + 1) * height))
            operands = [operand(tensor, image, own) for tensor in self.node.inputs]
            added = pixels(self.output, residual, own) if self.group.residual else None
            result = pixels(self.output, out, own)
            task += elementwise(result, operands, self.epilogue, self.context, self.function, added, shared=False)[0]
        return task


class Movement(OverViews):
    """Copies whatever placement has not already put where it belongs."""

    method = "copy"

    def stages(self, places: Places) -> list[Stage]:
        op, out = self.node.op, self.view(self.node, places)
        inputs = [self.view(x, places) for x in self.node.inputs]
        if isinstance(op, ops.Pad):
            return [Copier(self.x, self.node, self.context).pad(inputs[0], out, op)]
        if isinstance(op, ops.Reshape):  # whose input is dense, unless its rows stay as they are
            rows = places[self.x]
            if self.x.shape[-1] != out.shape[-1]:
                rows = Place(rows.start, out.shape[-1] * out.dtype.storage.itemsize)
            copies = [(TypedView.of(rows, out.shape, out.dtype), out)]
        else:
            assert isinstance(op, ops.Slice | ops.Transpose | ops.Concat)
            copies = strided_copies(op, inputs, out)
        stage = side_by_side(
            Copier(x, self.node, self.context).copy(source, target)
            for x, (source, target) in zip(self.node.inputs, copies, strict=True)
        )
        self.method = "copy" if stage else "in place"
        return [stage] if stage else []
