"""Layers that combine the values of each row."""

import math

from zoo.backend import Group
from zoo.graph import ops
from zoo_neon.kernels.contracts import (
    Rowwise,
    RowwiseArguments,
)
from zoo_neon.kernels.cpu import LANES
from zoo_neon.layers.base import Context, Layer, Places, split
from zoo_neon.layers.ending import Ending
from zoo_neon.schedule import Call, Stage


class AlongRows(Layer):
    """Softmax, or a reduction that ends at the last axis."""

    method = "rowwise"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op = self.node.op
        self.length = math.prod(self.x.shape[op.axes[0] if isinstance(op, ops.Reduce) else -1 :])
        self.ending = Ending(group, self.heap)
        self.kernel = Rowwise(self.x.dtype, self.ending.finish(1, LANES), getattr(op, "function", "softmax"))

    def stages(self, places: Places, batch: int) -> list[Stage]:
        x = places[self.x]
        arguments = RowwiseArguments(x.start, x.pitch * self.length // self.x.shape[-1], self.ending.arguments(places))
        rows = range(batch * self.x.type.size // self.length)
        blocks = split(rows, self.context.tasks_for(len(rows) * (self.length + 30)))
        return [[[Call(self.kernel, arguments, block, range(self.length))] for block in blocks]]
