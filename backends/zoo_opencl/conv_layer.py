"""Convolution, its transpose and matrix products in one form, with the constants that each method starts from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo.backend import round_up
from zoo.graph import DType, Tensor, TensorType, decode, fixed_point, ops
from zoo_opencl.fused_layer import number
from zoo_opencl.launch import Values

EXACT_TERMS = 256  # how many products of two bytes a float32 can sum without rounding
LONG_SUM = 8192  # terms. One running float32 sum of more would drift, so it is taken in runs.


@dataclass(frozen=True)
class ConvLayer:
    op: ops.Filter
    x: TensorType  # a feature map, as is y
    y: TensorType
    kernel: tuple[int, ...]
    weights: Callable[[], np.ndarray]  # float32 (outputs, inputs of a group, height, width); for u8, in whole steps
    bias: Callable[[], np.ndarray]
    fixed_point: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of(cls, node: Tensor) -> "ConvLayer":
        x, weights, bias = node.inputs
        op = ops.Conv() if isinstance(node.op, ops.MatMul) else node.op
        assert isinstance(op, ops.Filter)
        shape = (*weights.shape, 1, 1)[:4]

        def as_map(type: TensorType) -> TensorType:
            """A matrix product is a 1x1 convolution over one row of pixels."""
            row = (1, 1, type.size // type.shape[-1], type.shape[-1])
            return TensorType(type.shape if op is node.op else row, type.dtype, type.quantization)

        def read() -> np.ndarray:
            stored, quantization = weights.read().reshape(shape), weights.type.quantization
            return stored.astype(np.float32) - quantization.offset if quantization else decode(stored, weights.type)

        scales = fixed_point(x.type, weights.type, node.type) if node.dtype == DType.U8 else None
        return cls(op, as_map(x.type), as_map(node.type), shape[2:], read, bias.read, scales)

    @property
    def inputs(self) -> int:
        """Of one group, as are `outputs`."""
        return self.x.shape[3] // self.op.groups

    @property
    def outputs(self) -> int:
        return self.y.shape[3] // self.op.groups

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def pixels(self) -> int:
        """Of one image's output."""
        return self.y.shape[1] * self.y.shape[2]

    @property
    def is_pointwise(self) -> bool:
        return self.taps == 1 and self.op == ops.Conv(dilation=self.op.dilation, groups=self.op.groups)

    @property
    def is_depthwise(self) -> bool:
        return self.inputs == self.outputs == 1

    @property
    def is_integer(self) -> bool:
        return self.y.dtype == DType.U8

    def describe(self) -> Values:
        """The geometry, and what sums.cl needs."""
        amplifies = self.fixed_point is not None and bool((self.fixed_point[1] < 0).any())
        traits = {"dilation_y": self.op.dilation[0], "dilation_x": self.op.dilation[1], "amplifies": amplifies}
        sizes = {"groups": self.op.groups, "inputs": self.inputs, "outputs": self.outputs}
        geometry = window(self.x, self.y, self.kernel, self.op.stride, self.op.padding)
        return geometry | Values(traits=traits | sizes) | number("sum", self.y)

    def channels(self, groups: int, correction: np.ndarray | None = None) -> np.ndarray:
        """The table that read_channels() reads, with each of `groups` padded to whole quads."""
        bias = self.bias() if correction is None else (self.bias() + correction).astype(np.int32)
        columns = np.stack([column.view(np.uint32) for column in (np.array(bias), *(self.fixed_point or ()))])
        quads = padded(columns.reshape(len(columns), groups, -1), {2: 4})
        return quads.reshape(len(columns), -1, 4).transpose(1, 0, 2)


def window(x: TensorType, y: TensorType, kernel: tuple[int, ...], stride: ops.Pair, padding: ops.Padding) -> Values:
    """How a window slides over `x` to make `y`."""
    traits = {"kernel_height": kernel[0], "kernel_width": kernel[1], "stride_y": stride[0], "stride_x": stride[1]}
    sizes = {"height": x.shape[1], "width": x.shape[2], "out_height": y.shape[1], "out_width": y.shape[2]}
    return Values(traits=traits | sizes | {"top": padding[0][0], "left": padding[1][0]})


def padded(array: np.ndarray, multiples: dict[int, int]) -> np.ndarray:
    """With zeros after the end of some axes, up to a multiple of the given size."""
    widths = [(0, round_up(size, multiples.get(axis, 1)) - size) for axis, size in enumerate(array.shape)]
    return np.pad(array, widths) if any(after for _, after in widths) else array
