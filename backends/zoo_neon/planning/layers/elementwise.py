"""Arithmetic on each element, and the operators that only move elements."""

from collections.abc import Sequence

from zoo.backend import strided_copies
from zoo.graph import Tensor, ops
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.layers.base import Layer, Places
from zoo_neon.planning.strided import Copier, TypedView, elementwise
from zoo_neon.planning.tasks import Stage, side_by_side


class OverViews(Layer):
    @property
    def plain_constants(self) -> Sequence[Tensor]:
        return [x for x in self.node.inputs if not x.batched]

    def view(self, x: Tensor, places: Places) -> TypedView:
        return TypedView.of(places[x], (self.context.batch, *x.shape[1:]) if x.batched else x.shape, x.dtype)


class Arithmetic(OverViews):
    method = "elementwise"

    def stages(self, places: Places) -> list[Stage]:
        out, operands = self.view(self.output, places), [self.view(x, places) for x in self.node.inputs]
        residual = self.view(self.group.residual, places) if self.group.residual else None
        function = self.node.op.function if isinstance(self.node.op, ops.Binary) else None
        return [elementwise(out, operands, EpiloguePlan.of(self.group, self.context), self.context, function, residual)]


class Movement(OverViews):
    """Copies whatever placement has not already put where it belongs."""

    method = "copy"

    def stages(self, places: Places) -> list[Stage]:
        op, out = self.node.op, self.view(self.node, places)
        inputs = [self.view(x, places) for x in self.node.inputs]
        if isinstance(op, ops.Pad):
            return [Copier(self.x, self.node, self.context).pad(inputs[0], out, op)]
        if isinstance(op, ops.Reshape):  # whose input is dense
            dense = Place(inputs[0].start, out.shape[-1] * out.dtype.storage.itemsize)
            copies = [(TypedView.of(dense, out.shape, out.dtype), out)]
        else:
            assert isinstance(op, ops.Slice | ops.Transpose | ops.Concat)
            copies = strided_copies(op, inputs, out)
        stage = side_by_side(
            Copier(x, self.node, self.context).copy(source, target)
            for x, (source, target) in zip(self.node.inputs, copies, strict=True)
            if source != target
        )
        self.method = "copy" if stage else "in place"
        return [stage] if stage else []
