"""The closed set of operators, each with its shape rule. `zoo_reference` defines their values.

Feature maps are NHWC. Axis 0 of whatever depends on an input is the batch: it is 1 in a graph, any size in a run, and
no operator touches it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from zoo.errors import Error
from zoo.graph.digests import digest_of
from zoo.graph.types import Shape

Pair = tuple[int, int]  # rows, columns
Padding = tuple[Pair, Pair]  # (top, bottom), (left, right)
NO_PADDING: Padding = ((0, 0), (0, 0))

Role = Literal["weights", "bias", "scale", "shift", "mean", "variance"]
UnaryFunction = Literal[
    "abs", "clip", "elu", "erf", "exp", "gelu", "gelu_tanh", "hard_swish", "leaky_relu", "linear", "log", "power",
    "sigmoid", "softplus", "sqrt", "square", "swish", "tanh",
]  # fmt: skip
BinaryFunction = Literal["add", "sub", "mul", "div", "max", "min", "prelu"]
PoolKind = Literal["max", "average", "l2"]
ReduceKind = Literal["sum", "mean", "max", "min"]
PadMode = Literal["constant", "reflect", "edge"]
ResizeMode = Literal["nearest", "bilinear", "area"]
Coordinates = Literal["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Error(problem)


def _require_choice(value: str, choices: object) -> None:
    require(value in get_args(choices), f"{value!r} is none of {', '.join(get_args(choices))}")


def _require_map(x: Shape) -> None:
    require(len(x) == 4, f"the input must be a feature map (batch, height, width, channels), not {x}")


def _require_axis(axis: int, x: Shape) -> None:
    require(0 < axis < len(x), f"axis {axis} must be one of 1 to {len(x) - 1}; axis 0 is the batch")


def _slide(x: Shape, window: Sequence[int], stride: Pair, padding: Padding) -> Shape:
    """How many times a window fits down and across a padded map."""
    require(min(*window, *stride) > 0, f"window {tuple(window)} and stride {stride} must be positive")
    require(min(*padding[0], *padding[1]) >= 0, f"padding {padding} must not be negative")
    padded = [side + sum(pads) for side, pads in zip(x[1:3], padding, strict=True)]
    counts = tuple((side - size) // step + 1 for side, size, step in zip(padded, window, stride, strict=True))
    require(min(counts) > 0, f"window {tuple(window)} is larger than the padded input {tuple(padded)}")
    return counts


class Op:
    def shape(self, *inputs: Shape) -> Shape:
        """The result's shape, or an `Error` that says why these inputs do not suit."""
        return inputs[0]

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Input(Op):
    """An array that the caller passes."""


@dataclass(frozen=True)
class Parameter(Op):
    """A trained array, known by its node's name. Binding makes it a `Constant`, so no backend sees one."""

    role: Role


@dataclass(frozen=True)
class Constant(Op):
    """A fixed array, made afresh by each `read()` so that only its reader's packed copy stays in memory."""

    read: Callable[[], np.ndarray] = field(repr=False)
    digest: Callable[[], bytes] | None = field(default=None, repr=False)  # see `lazy_constant`

    def digest_of_values(self) -> bytes:
        return self.digest() if self.digest else digest_of(self.read())

    def __reduce__(self) -> tuple[type, tuple[Callable[[], np.ndarray]]]:
        return Constant, (self.read().view,)  # the values travel, since `read` is often a closure


@dataclass(frozen=True)
class Filter(Op):
    """What convolution and its transpose share. Inputs: x, weights (O, I / groups, height, width), bias (O,)."""

    stride: Pair = (1, 1)
    padding: Padding = NO_PADDING
    dilation: Pair = (1, 1)
    groups: int = 1

    def window(self, weights: Shape) -> Shape:
        """The rows and columns that the dilated kernel spans."""
        return tuple((size - 1) * gap + 1 for size, gap in zip(weights[2:], self.dilation, strict=True))

    def _check(self, x: Shape, weights: Shape, bias: Shape) -> None:
        _require_map(x)
        require(len(weights) == 4, f"the weights must be (outputs, inputs / groups, height, width), not {weights}")
        require(min(self.groups, *self.dilation, *self.stride) > 0, "groups, dilation and stride must be positive")
        require(x[3] % self.groups == 0, f"{self.groups} groups do not divide {x[3]} input channels")
        require(weights[0] % self.groups == 0, f"{self.groups} groups do not divide {weights[0]} output channels")
        require(weights[1] * self.groups == x[3], f"weights {weights} do not suit {x[3]} input channels")
        require(bias == weights[:1], f"bias {bias} does not suit {weights[0]} output channels")


@dataclass(frozen=True)
class Conv(Filter):
    """Cross-correlation over a zero-padded map."""

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, _ = inputs
        self._check(*inputs)
        return (x[0], *_slide(x, self.window(weights), self.stride, self.padding), weights[0])


@dataclass(frozen=True)
class Deconv(Filter):
    """Transposed convolution: pixel p and tap t add into p * stride + t * dilation - padding."""

    extra: Pair = (0, 0)  # more output rows at the bottom, and columns at the right

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, _ = inputs
        self._check(*inputs)
        require(min(*self.padding[0], *self.padding[1], *self.extra) >= 0, "padding must not be negative")
        axes = zip(x[1:3], self.stride, self.window(weights), self.padding, self.extra, strict=True)
        sides = [(side - 1) * step + size - sum(pads) + extra for side, step, size, pads, extra in axes]
        return (x[0], *sides, weights[0])


@dataclass(frozen=True)
class MatMul(Op):
    """x (..., I) @ weights (O, I) transposed + bias (O,)."""

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, bias = inputs
        require(len(x) > 1 and weights[1:] == x[-1:], f"weights {weights} do not suit input {x}")
        require(bias == weights[:1], f"bias {bias} does not suit {weights[0]} outputs")
        return (*x[:-1], weights[0])


@dataclass(frozen=True)
class BatchMatMul(Op):
    """x (..., M, K) @ y (..., K, N), a product of two activations. Their leading axes are the same."""

    def shape(self, *inputs: Shape) -> Shape:
        x, y = inputs
        require(len(x) > 2 and x[:-2] == y[:-2], f"{x} and {y} must be matrices behind the same leading axes")
        require(x[-1] == y[-2], f"the rows of {x} do not suit the columns of {y}")
        return (*x[:-1], y[-1])


@dataclass(frozen=True)
class Attention(Op):
    """softmax(scale * queries @ keys transposed + bias) @ values, for each head.

    Inputs: queries (..., Q, heads * width), keys (..., K, heads * width), values (..., K, heads * value width) and,
    optionally, a constant f32 bias that broadcasts to (..., heads, Q, K). Each head has a run of the last axis.
    """

    heads: int
    scale: float

    def shape(self, *inputs: Shape) -> Shape:
        queries, keys, values, *bias = inputs
        leading = queries[:-2]
        require(leading and leading == keys[:-2] == values[:-2], f"{inputs[:3]} must have the same leading axes")
        require(queries[-1] == keys[-1], f"queries {queries} and keys {keys} must have the same channels")
        require(keys[-2] == values[-2], f"keys {keys} and values {values} must have the same tokens")
        divides = self.heads > 0 and queries[-1] % self.heads == values[-1] % self.heads == 0
        require(divides, f"{self.heads} heads do not divide {queries[-1]} and {values[-1]} channels")
        scores = (*leading, self.heads, queries[-2], keys[-2])
        for shape in bias:
            sizes = zip(reversed(shape), reversed(scores), strict=False)
            fits = len(shape) <= len(scores) and all(size in (1, whole) for size, whole in sizes)
            require(fits, f"the bias {shape} does not broadcast to the scores {scores}")
        return (*queries[:-1], values[-1])


@dataclass(frozen=True)
class Normalize(Op):
    """(x - mean) / sqrt(variance + epsilon) * scale + shift. Inputs: x, and f32 constants scale and shift (channels,).

    The mean and variance are taken over every axis from `axis` on, for each of `groups` equal runs of the last axis.
    Layer norm has the last axis and one group. Group norm has axis 1, and instance norm also a group for each channel.
    """

    axis: int
    groups: int = 1
    epsilon: float = 1e-5

    def shape(self, *inputs: Shape) -> Shape:
        x, scale, shift = inputs
        _require_axis(self.axis, x)
        require(self.groups > 0 and x[-1] % self.groups == 0, f"{self.groups} groups do not divide {x[-1]} channels")
        require(scale == shift == x[-1:], f"scale {scale} and shift {shift} do not suit {x[-1]} channels")
        require(self.epsilon >= 0, f"epsilon {self.epsilon} must not be negative")
        return x


@dataclass(frozen=True)
class Pool(Op):
    """`overhang` lets the last windows run past the padding (ceil rounding); it never counts toward an average."""

    function: PoolKind
    size: Pair
    stride: Pair
    padding: Padding = NO_PADDING
    overhang: Pair = (0, 0)
    count_padding: bool = True

    @property
    def reach(self) -> Padding:
        """How far windows may go outside the map."""
        (top, bottom), (left, right) = self.padding
        return (top, bottom + self.overhang[0]), (left, right + self.overhang[1])

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require_map(x)
        _require_choice(self.function, PoolKind)
        counts = _slide(x, self.size, self.stride, self.reach)
        for side, count, size, step, (before, _) in zip(
            x[1:3], counts, self.size, self.stride, self.reach, strict=True
        ):
            require(before < size and (count - 1) * step - before < side, "a window would hold nothing but padding")
        return (x[0], *counts, x[3])


@dataclass(frozen=True)
class Reduce(Op):
    """Over neighbouring `axes`, each of which stays with size 1."""

    function: ReduceKind
    axes: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require_choice(self.function, ReduceKind)
        for axis in self.axes:
            _require_axis(axis, x)
        neighbours = self.axes and self.axes == tuple(range(self.axes[0], self.axes[-1] + 1))
        require(neighbours, f"axes {self.axes} must be neighbours, in order")
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(x))


@dataclass(frozen=True)
class Unary(Op):
    """clip: to [a, b]. linear: a * x + b. power: x ** a. elu, leaky_relu and swish take `a`; the rest take nothing."""

    function: UnaryFunction
    a: float = 0.0
    b: float = 0.0

    def shape(self, *inputs: Shape) -> Shape:
        _require_choice(self.function, UnaryFunction)
        require(self.function != "clip" or self.a <= self.b, f"the lower bound {self.a} is above the upper, {self.b}")
        return inputs[0]


@dataclass(frozen=True)
class Binary(Op):
    """Broadcasts as NumPy does. prelu is x where x > 0, and x * y elsewhere."""

    function: BinaryFunction

    def shape(self, *inputs: Shape) -> Shape:
        x, y = inputs
        _require_choice(self.function, BinaryFunction)
        try:
            return np.broadcast_shapes(x, y)
        except ValueError:
            raise Error(f"shapes {x} and {y} do not broadcast") from None


@dataclass(frozen=True)
class Softmax(Op):
    """Of beta * x, along the last axis."""

    beta: float = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        _require_axis(len(inputs[0]) - 1, inputs[0])
        return inputs[0]


@dataclass(frozen=True)
class Resize(Op):
    """As ONNX's Resize, with edges repeated; area is PyTorch's. `zoo.graph.sampling` gives the source pixels."""

    size: Pair
    mode: ResizeMode = "nearest"
    coordinates: Coordinates = "half_pixel"
    rounding: Rounding = "round_prefer_ceil"  # for nearest
    scales: tuple[float, float] | None = None  # where sampling uses another ratio than that of the sizes

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require_map(x)
        _require_choice(self.mode, ResizeMode)
        _require_choice(self.coordinates, Coordinates)
        _require_choice(self.rounding, Rounding)
        return (x[0], *self.size, x[3])


@dataclass(frozen=True)
class Pad(Op):
    widths: tuple[Pair, ...]  # before and after, for every axis
    mode: PadMode = "constant"
    value: float = 0.0

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require_choice(self.mode, PadMode)
        require(len(self.widths) == len(x), f"widths {self.widths} must have a pair for each axis of {x}")
        for size, widths in zip(x, self.widths, strict=True):
            require(min(widths) >= 0, f"widths {widths} must not be negative")
            require(self.mode != "reflect" or max(widths) < size, f"cannot reflect {max(widths)} of {size} elements")
        return tuple(size + sum(widths) for size, widths in zip(x, self.widths, strict=True))


@dataclass(frozen=True)
class Slice(Op):
    axis: int
    indices: range  # its step may be negative

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require_axis(self.axis, x)
        whole = range(x[self.axis])
        inside = self.indices and self.indices[0] in whole and self.indices[-1] in whole
        require(inside, f"{self.indices} is empty, or outside axis {self.axis} of {x}")
        return (*x[: self.axis], len(self.indices), *x[self.axis + 1 :])


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        first, axis = inputs[0], self.axis
        _require_axis(axis, first)
        others = {(len(x), x[:axis], x[axis + 1 :]) for x in inputs}
        require(len(others) == 1, f"shapes {', '.join(map(str, inputs))} may differ only along axis {axis}")
        return (*first[:axis], sum(x[axis] for x in inputs), *first[axis + 1 :])


@dataclass(frozen=True)
class Reshape(Op):
    """Keeps memory order."""

    sizes: Shape  # of the axes after the batch

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require(math.prod(self.sizes) == math.prod(x[1:]), f"{x[1:]} cannot become {self.sizes}")
        return (x[0], *self.sizes)


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        permutes = sorted(self.order) == list(range(len(x))) and self.order[0] == 0
        require(permutes, f"{self.order} must order the axes of {x}, with the batch first")
        return tuple(x[axis] for axis in self.order)


@dataclass(frozen=True)
class Quantize(Op):
    """From f32 to its node's number type: bf16, f16 or u8."""


@dataclass(frozen=True)
class Dequantize(Op):
    """To f32."""


@dataclass(frozen=True)
class Host(Op):
    """A step of a model file that is too rare and too cheap to be an operator. No backend sees one; `host` makes it."""

    operator: str  # as the file calls it
    compute: Callable[..., Any] = field(repr=False)

    @property
    def kind(self) -> str:
        return self.operator
