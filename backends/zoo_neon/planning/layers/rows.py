"""Layers that combine the values of each row."""

import math

from zoo.backend import Group
from zoo.graph import ops
from zoo_neon.contracts.rowwise import Rowwise, RowwiseArguments
from zoo_neon.cpu import LANES
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.layers.base import Layer, Places
from zoo_neon.planning.tasks import Call, Stage, split

CYCLES_PER_ROW = 30  # beside about one for each value


class AlongRows(Layer):
    """Softmax, or a reduction that ends at the last axis."""

    method = "rowwise"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op = self.node.op
        assert isinstance(op, ops.Reduce | ops.Softmax)
        self.length = math.prod(self.x.shape[op.axes[0] :]) if isinstance(op, ops.Reduce) else self.x.shape[-1]
        self.epilogue = EpiloguePlan.of(group, context)
        spec = self.epilogue.spec(None, LANES)
        self.kernel = context.space.kernel(
            Rowwise(self.x.dtype, spec, op.function if isinstance(op, ops.Reduce) else "softmax")
        )

    def stages(self, places: Places) -> list[Stage]:
        x, epilogue = places[self.x], self.epilogue.arguments(places[self.output])
        arguments = RowwiseArguments(x.start, x.pitch * self.length // self.x.shape[-1], epilogue)
        rows = range(self.context.batch * self.x.type.size // self.length)
        blocks = split(rows, self.context.tasks_for(len(rows) * (self.length + CYCLES_PER_ROW)))
        return [[[Call(self.kernel, arguments, block, range(self.length))] for block in blocks]]
