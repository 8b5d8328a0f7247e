"""A group's last steps and their constants, as `kernels.finish` is told them."""

import math
from dataclasses import replace

import numpy as np

from zoo.backend import Group
from zoo.graph import DType, Tensor, encode, fixed_point, ops
from zoo_neon.kernels.contracts import EDGES, SLACK, Edge, Finish, FinishArguments
from zoo_neon.layers.base import Places, wide_values
from zoo_neon.memory import Buffer, Heap, Place

_SPILL = Buffer(SLACK, local=True)


class Ending:
    def __init__(self, group: Group, heap: Heap, weights: np.ndarray | None = None, input_shift: int = 0) -> None:
        """`weights` are a filter's `wide_values`. Its kernel multiplies them by stored inputs less `input_shift`."""
        self.group = group
        head = group.head
        tensors = dict(zip("xy", head.inputs, strict=False)) | {"residual": group.residual, "head": head}
        tensors |= {"before": group.before, "add": group.add, "after": group.after}
        if isinstance(head.op, ops.Unary):
            tensors |= {"head": head.inputs[0], "before": head}
        if weights is not None:
            del tensors["y"]
        edges = {name: _edge(tensor) for name, tensor in tensors.items() if tensor}
        for name, follower in (("head", "before"), ("add", "after")):
            x, clip = tensors[name], tensors[follower]
            if x and clip and x.type.quantization and x.type == clip.type and _function(clip) == "clip":
                # The result is clamped to its type's range anyway, so the clip only narrows that.
                low, high = encode(np.array(edges[follower][:2]), x.type) - np.float32(edges[name].offset)
                edges[name], tensors[follower] = edges[name]._replace(low=low, high=high), None
        self.spec = Finish(
            group.output.dtype, _function(tensors["before"]), bool(group.add), _function(tensors["after"])
        )
        self._edges = heap.keep([edges.get(name, Edge()) for name in EDGES], np.float32)
        self._bias = self._multipliers = self._shifts = 0
        if weights is None:
            return
        x, filters, biases = head.inputs
        bias = wide_values(biases)
        if x.type.quantization:
            bias = bias + (input_shift - x.type.quantization.offset) * weights.sum(axis=tuple(range(1, weights.ndim)))
            multipliers, shifts = fixed_point(x.type, filters.type, head.type)
            self._multipliers, self._shifts = heap.keep(multipliers), heap.keep(shifts)
            self.spec = replace(self.spec, amplifies=bool(shifts.min() <= 0), signed=bool(edges["head"].low < 0))
        self._bias = heap.keep(bias.astype(weights.dtype))

    def finish(self, channels: int, width: int) -> Finish:
        """For a kernel that stores `width` channels at a time."""
        return replace(self.spec, ragged=channels % width != 0)

    def arguments(self, places: Places | None) -> FinishArguments:
        """With no `places`, for a kernel that is told its addresses in another way."""
        out, residual = (places[x] if places and x else Place(0, 0) for x in (self.group.output, self.group.residual))
        constants = self._edges, self._bias, self._multipliers, self._shifts
        return FinishArguments(out.start, out.pitch, residual.start, residual.pitch, _SPILL.at(), *constants)


def _function(node: Tensor | None) -> str | None:
    return node.op.function if node and isinstance(node.op, ops.Unary) else None


def _edge(x: Tensor) -> Edge:
    edge = Edge()
    if isinstance(x.op, ops.Softmax):
        edge = Edge(x.op.beta)
    elif isinstance(x.op, ops.Unary):
        negative_sign = {0: 1, 1: -1}.get(x.op.a % 2, math.nan)  # type: ignore[call-overload]
        edge = Edge(x.op.a, negative_sign if x.op.function == "power" else x.op.b)
    if x.dtype != DType.U8 or not x.type.quantization:
        return edge
    scale, offset = np.asarray(x.type.quantization.scale, np.float32).item(), x.type.quantization.offset
    return edge._replace(scale=scale, inverse_scale=1 / scale, offset=offset, low=-offset, high=255 - offset)
