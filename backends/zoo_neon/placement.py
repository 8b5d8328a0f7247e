"""Gives each tensor its place. Reshapes and slices stay where they are, and producers write straight into a concat."""

from collections.abc import Sequence
from dataclasses import replace

from zoo.graph import Graph, Tensor, ops
from zoo_neon.layers.base import Layer, pixels_of
from zoo_neon.memory import Buffer, Heap, Place


def place_constants(layers: Sequence[Layer], heap: Heap) -> dict[Tensor, Place]:
    """Those that kernels read as they are. Weights are packed by their layers."""
    operands = (x for layer in layers if not layer.node.multiplies for x in layer.node.inputs if not x.batched)
    return {x: Place(heap.keep(x.read()), _row_bytes(x)) for x in dict.fromkeys(operands)}


def place(region: Graph, layers: Sequence[Layer], batch: int) -> dict[Tensor, Place]:
    dense = {*region.inputs, *region.outputs, *(node.inputs[0] for node in region.nodes if _needs_dense_input(node))}
    # Each of these lies inside another tensor, so many bytes into its rows.
    inside: dict[Tensor, tuple[Tensor, int]] = {}
    for node in region.nodes:
        x, size = node.inputs[0], node.dtype.storage.itemsize
        along_rows = getattr(node.op, "axis", None) == len(node.shape) - 1
        if isinstance(node.op, ops.Reshape):
            if _same_numbers(x, node) and node not in region.outputs:  # each output is an array of its own
                inside[node] = x, 0
        elif isinstance(node.op, ops.Slice) and along_rows and node.op.indices.step == 1:
            if node not in dense and _same_numbers(x, node):
                inside[node] = x, node.op.indices.start * size
        elif isinstance(node.op, ops.Concat) and along_rows:
            offset = 0
            for part in node.inputs:
                if part.batched and part not in dense and part not in inside and _same_numbers(part, node):
                    inside[part] = node, offset
                offset += _row_bytes(part)

    places: dict[Tensor, Place] = {}

    def find(x: Tensor) -> Place:
        if x not in places and x in inside:
            host, offset = inside[x]
            pitch = _row_bytes(x) if isinstance(x.op, ops.Reshape) else find(host).pitch
            places[x] = Place(find(host).start + offset, pitch)
        elif x not in places:
            pitch = _row_bytes(x) if x in dense else roomy_pitch(x)
            places[x] = Place(Buffer(batch * pixels_of(x) * pitch).at(), pitch)
        return places[x]

    placed = {x: find(x) for x in region.inputs}
    for layer in layers:
        by_columns = layer.shares_columns(batch)
        if by_columns is None:
            by_columns = placed[layer.x].by_columns
        placed[layer.output] = replace(find(layer.output), by_columns=by_columns)
    return placed


def roomy_pitch(x: Tensor) -> int:
    """Rows a large power of two apart would crowd into a few of the cache's sets."""
    return _row_bytes(x) + (64 if _row_bytes(x) % 1024 == 0 else 0)


def _row_bytes(x: Tensor) -> int:
    return x.type.nbytes // pixels_of(x)


def _same_numbers(x: Tensor, y: Tensor) -> bool:
    return (x.dtype, x.type.quantization) == (y.dtype, y.type.quantization)


def _needs_dense_input(node: Tensor) -> bool:
    spans_rows = isinstance(node.op, ops.Reduce) and node.op.axes[0] < node.op.axes[-1] == len(node.shape) - 1
    return spans_rows or isinstance(node.op, ops.Reshape)
