"""Arithmetic on each element, and the operators that only move elements."""

from zoo.backend import Group
from zoo.graph import ops
from zoo_neon.layers.base import Context, Layer, Places
from zoo_neon.layers.copies import Copier, View, elementwise, side_by_side
from zoo_neon.layers.ending import Ending
from zoo_neon.memory import Place
from zoo_neon.schedule import Stage


class Arithmetic(Layer):
    method = "elementwise"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        self.ending = Ending(group, self.heap)

    def stages(self, places: Places, batch: int) -> list[Stage]:
        out, *operands = (View.of_tensor(x, places, batch) for x in (self.output, *self.node.inputs))
        residual = View.of_tensor(self.group.residual, places, batch) if self.group.residual else None
        function = self.node.op.function if isinstance(self.node.op, ops.Binary) else None
        return [elementwise(out, operands, self.ending, self.context, function, residual)]


class Movement(Layer):
    """Copies whatever placement has not already put where it belongs."""

    method = "copy"

    def stages(self, places: Places, batch: int) -> list[Stage]:
        op, out = self.node.op, View.of_tensor(self.node, places, batch)
        x = View.of_tensor(self.x, places, batch)
        if isinstance(op, ops.Pad):
            return [Copier(self.x, self.node, self.context).pad(x, out, op)]
        moves = []
        if isinstance(op, ops.Concat):
            start = 0
            for part in self.node.inputs:
                moves.append((part, View.of_tensor(part, places, batch), out.take(op.axis, start, part.shape[op.axis])))
                start += part.shape[op.axis]
        elif isinstance(op, ops.Slice):
            moves = [(self.x, x.take(op.axis, op.indices.start, len(op.indices), op.indices.step), out)]
        elif isinstance(op, ops.Transpose):
            moves = [(self.x, x.transpose(op.order), out)]
        else:  # a reshape, whose input is dense
            dense = Place(x.start, out.shape[-1] * out.dtype.storage.itemsize)
            moves = [(self.x, View.of(dense, out.shape, out.dtype), out)]
        stage = side_by_side(Copier(part, self.node, self.context).copy(x, to) for part, x, to in moves if x != to)
        self.method = "copy" if stage else "in place"
        return [stage] if stage else []
