"""Which pixels each pixel or tile of a layer reads, as the tables that kernels look them up in."""

from dataclasses import dataclass, replace

import numpy as np

from zoo.graph import Shape, Tensor, encode, ops
from zoo_neon.kernels.contracts import Reads, Source
from zoo_neon.layers.base import Context
from zoo_neon.memory import Place, round_up


@dataclass(frozen=True)
class Windows:
    """Every pairing of a row of `lines` with a row of `columns` is a window. Indices outside the map are padding."""

    height: int
    width: int
    lines: np.ndarray
    columns: np.ndarray

    @classmethod
    def sliding(
        cls, x: Shape, out: Shape, size: Shape, stride: ops.Pair, padding: ops.Padding, dilation: ops.Pair = (1, 1)
    ) -> "Windows":
        lines, columns = (
            np.arange(count)[:, None] * step - before + np.arange(taps) * gap
            for count, taps, step, (before, _), gap in zip(out[1:3], size, stride, padding, dilation, strict=True)
        )
        return cls(x[1], x[2], lines, columns)

    @classmethod
    def of_conv(cls, node: Tensor) -> "Windows":
        x, weights, _ = node.inputs
        assert isinstance(node.op, ops.Conv)
        return cls.sliding(x.shape, node.shape, weights.shape[2:], node.op.stride, node.op.padding, node.op.dilation)

    @classmethod
    def tiling(cls, shape: Shape, size: ops.Pair) -> "Windows":
        """Tiles that cover a map without overlap."""
        counts = (1, -(-shape[1] // size[0]), -(-shape[2] // size[1]))
        return cls.sliding(shape, counts, size, size, ops.NO_PADDING)

    @property
    def count(self) -> int:
        return len(self.lines) * len(self.columns)

    @property
    def taps(self) -> int:
        return self.lines.shape[1] * self.columns.shape[1]

    def axes(self, images: int) -> tuple[np.ndarray, np.ndarray]:
        """Each line's first pixel, on through the images, and each column. A tap's pixel is their sum."""
        lines = (self.lines + np.arange(images)[:, None, None] * self.height) * self.width
        lines = np.where((self.lines >= 0) & (self.lines < self.height), lines, -1)
        columns = np.where((self.columns >= 0) & (self.columns < self.width), self.columns, -1)
        return np.concatenate(lines).astype(np.int32), columns.astype(np.int32)

    def table(self, images: int) -> np.ndarray:
        """(windows, taps) pixel numbers, on through the images."""
        lines, columns = (np.where(axis < 0, np.int32(-(1 << 30)), axis) for axis in self.axes(images))
        return np.maximum(lines[:, None, :, None] + columns[:, None], -1).reshape(images * self.count, self.taps)

    def in_lines(self, lines: range) -> range:
        """The numbers of the windows in these lines of the output."""
        return range(lines.start * len(self.columns), lines.stop * len(self.columns))

    def lines_read(self, lines: range) -> range:
        """The lines of the input that these lines of the output read. Both are numbered on through the batch."""
        (first_image, first), (last_image, last) = (divmod(lines[end], len(self.lines)) for end in (0, -1))
        low, high = np.clip([self.lines[first].min(), self.lines[last].max()], 0, self.height - 1).tolist()
        return range(first_image * self.height + low, last_image * self.height + high + 1)


class Tiles:
    """A convolution in tiles of neighbouring pixels along a line. They share most of their columns."""

    def __init__(self, node: Tensor, most_pixels: int) -> None:
        assert isinstance(node.op, ops.Conv)
        self.pixels = min(range(most_pixels, 0, -1), key=lambda count: round_up(node.shape[2], count) * (1 + 1 / count))
        single, stride = Windows.of_conv(node), node.op.stride[1]
        self.targets = Windows.tiling(node.shape, (1, self.pixels))
        columns, which = np.unique(single.columns[0] + stride * np.arange(self.pixels)[:, None], return_inverse=True)
        self.reads: Reads = tuple(map(tuple, which.reshape(self.pixels, -1).tolist()))
        self.windows = replace(single, columns=self.targets.columns[:, :1] * stride + columns)


class Reader:
    """A table in memory, with the pixel that stands in for padding."""

    def __init__(self, x: Tensor, windows: Windows, context: Context) -> None:
        self._taps = windows.taps
        self._table = context.heap.keep(windows.table(context.max_batch))
        self._padding = context.heap.keep(encode(np.zeros(x.shape[-1]), x.type))

    def source(self, place: Place) -> Source:
        return Source(place.start, place.pitch, self._table, self._taps, self._padding)
