"""Which pixels each pixel or tile of a layer reads."""

from collections.abc import Sequence
from typing import NamedTuple

from zoo.backend import ceil_div
from zoo.graph import Shape, Tensor, ops


class Axis(NamedTuple):
    """Window i's taps are at i * stride + offsets. Those outside the map are padding."""

    side: int  # of the map
    length: int  # the number of windows
    stride: int
    offsets: Sequence[int]  # a range, or else a tuple


class Windows(NamedTuple):
    down: Axis
    across: Axis

    @classmethod
    def sliding(
        cls, x: Shape, out: Shape, size: Shape, stride: ops.Pair, padding: ops.Padding, dilation: ops.Pair = (1, 1)
    ) -> "Windows":
        (top, _), (left, _) = padding
        lines = range(-top, size[0] * dilation[0] - top, dilation[0])
        columns = range(-left, size[1] * dilation[1] - left, dilation[1])
        return cls(Axis(x[1], out[1], stride[0], lines), Axis(x[2], out[2], stride[1], columns))

    @classmethod
    def of_conv(cls, node: Tensor) -> "Windows":
        x, weights, _ = node.inputs
        assert isinstance(node.op, ops.Conv)
        return cls.sliding(x.shape, node.shape, weights.shape[2:], node.op.stride, node.op.padding, node.op.dilation)

    @classmethod
    def tiling(cls, shape: Shape, size: ops.Pair) -> "Windows":
        """Tiles that cover a map without overlap."""
        counts = (1, ceil_div(shape[1], size[0]), ceil_div(shape[2], size[1]))
        return cls.sliding(shape, counts, size, size, ops.NO_PADDING)

    @classmethod
    def each_of(cls, pixels: int) -> "Windows":
        return cls.tiling((1, 1, pixels), (1, 1))

    @property
    def per_image(self) -> int:
        return self.down.length * self.across.length

    @property
    def taps(self) -> int:
        return len(self.down.offsets) * len(self.across.offsets)

    @property
    def is_pointwise(self) -> bool:
        """Whether each window is the pixel of its own number."""
        return all(side == length and stride == 1 and tuple(offsets) == (0,) for side, length, stride, offsets in self)

    def in_lines(self, lines: range) -> range:
        """The numbers of the windows in these lines of the output."""
        return range(lines.start * self.across.length, lines.stop * self.across.length)

    def lines_read(self, lines: range) -> range:
        """The lines of the input that these lines of the output read. Both are numbered on through the batch."""
        side, length, stride, offsets = self.down
        first_image, first = divmod(lines.start, length)
        last_image, last = divmod(lines.stop - 1, length)
        top = min(max(first * stride + offsets[0], 0), side - 1)
        bottom = min(max(last * stride + offsets[-1], 0), side - 1)
        return range(first_image * side + top, last_image * side + bottom + 1)
