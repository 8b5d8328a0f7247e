"""The file's tensors in terms of zoo's, whose axis 0 is a batch that no operator may touch.

A file's tensor whose first axis is 1 lends it to that batch. Any other gets the batch axis in front of its whole shape.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from zoo.graph import Quantization, Shape, Tensor, apply, concat, crop, ops, reshape, transpose


def leads_with_batch(shape: Shape) -> bool:
    return len(shape) > 1 and shape[0] == 1


def with_batch(shape: Shape) -> Shape:
    return shape if leads_with_batch(shape) else (1, *shape)


@dataclass(frozen=True)
class Ragged:
    """An array whose shape depends on the data. Only host nodes can read it."""

    tensor: Tensor


@dataclass(frozen=True)
class Value:
    """`tensor` has the elements of the file's tensor of `shape`, in the same order. New nodes take `name`."""

    tensor: Tensor
    shape: Shape
    name: str

    def viewed(self, shape: Shape) -> Tensor:
        """As a tensor of `shape`, which starts with our batch."""
        return reshape(self.tensor, shape[1:], f"{self.name}/view")

    def along(self, *axes: int) -> tuple[Tensor, int]:
        """A tensor in which an operator may touch these axes, and the number by which all axes have moved up."""
        shift = int(0 in axes or not leads_with_batch(self.shape))
        return self.viewed((1,) * shift + self.shape), shift

    def becomes(self, tensor: Tensor, shift: int = 0) -> "Value":
        return Value(tensor, tensor.shape[shift:], self.name)

    def reshaped(self, shape: Sequence[int]) -> "Value":
        return Value(self.tensor, tuple(shape), self.name)

    def transposed(self, order: Sequence[int]) -> "Value":
        x, shift = self.along(*(axis for axis, source in enumerate(order) if axis != source))
        return self.becomes(transpose(x, [*range(shift), *(axis + shift for axis in order)], self.name), shift)

    def cropped(self, axis: int, span: slice) -> "Value":
        whole = range(self.shape[axis])
        if whole[span] == whole:
            return self
        x, shift = self.along(axis)
        return self.becomes(crop(x, span, self.name, axis=axis + shift), shift)

    def padded(self, widths: Sequence[Sequence[int]], mode: ops.PadMode = "constant", value: float = 0.0) -> "Value":
        x, shift = self.along(*(axis for axis, pair in enumerate(widths) if any(pair)))
        pairs = ((0, 0),) * shift + tuple((before, after) for before, after in widths)
        return self.becomes(apply(ops.Pad(pairs, mode, value), x, name=self.name), shift)


def joined(parts: Sequence[Value], axis: int, quantization: Quantization | None = None) -> Value:
    views = [part.along(axis) for part in parts]
    shift = views[0][1]
    tensor = concat([x for x, _ in views], parts[0].name, axis=axis + shift, quantization=quantization)
    return parts[0].becomes(tensor, shift)
