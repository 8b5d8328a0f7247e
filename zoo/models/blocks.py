"""What most architectures share."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from zoo.errors import Error
from zoo.graph import (
    Tensor,
    apply,
    average_pool,
    batch_norm,
    constant,
    conv,
    flatten,
    fully_connected,
    input,
    multiply,
    ops,
    pad,
    relu,
    sigmoid,
)

Size = int | tuple[int, int]  # a square's side, or (height, width)
Activation = Callable[[Tensor], Tensor]
Antialias = Literal["average", "blur", "blur_with_zeros"]


def image(size: Size, multiple: int = 1) -> Tensor:
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and side > 0 for side in sides):
        raise Error(f"size must be a positive whole number, or (height, width), not {size!r}.")
    if any(side % multiple for side in sides):
        raise Error(f"This model needs a height and width that are multiples of {multiple}, not {size!r}.")
    return input((*sides, 3))


def class_count(classes: int) -> int:
    if not isinstance(classes, Integral) or classes < 1:
        raise Error(f"classes must be a positive whole number, not {classes!r}.")
    return int(classes)


def scaled(channels: int, width: float, keep: float = 0.9) -> int:
    """`channels` times `width`, to the nearest multiple of 8 that keeps at least this share, as in MobileNets."""
    if not isinstance(width, Real) or not 0 < width < 1000:
        raise Error(f"width must be a positive multiplier such as 0.75, not {width!r}.")
    nearest = max(8, int(channels * width + 4) // 8 * 8)
    return nearest if nearest >= keep * channels * width else nearest + 8


def conv_bn(
    x: Tensor, name: str, outputs: int, size: int, *, norm: str | None = None, epsilon: float = 1e-5, **options: Any
) -> Tensor:
    """A convolution, padded by half its size unless told otherwise, and a batch norm named `norm` or NAME/bn."""
    options.setdefault("padding", size // 2)
    return batch_norm(conv(x, name, outputs, size, bias=False, **options), norm or f"{name}/bn", epsilon=epsilon)


def depthwise_bn(x: Tensor, name: str, size: int, stride: int = 1) -> Tensor:
    return conv_bn(x, name, x.shape[-1], size, stride=stride, groups=x.shape[-1])


def squeeze_excite(
    x: Tensor,
    name: str,
    channels: int,
    activation: Activation = relu,
    gate: Activation = sigmoid,
    layers: tuple[str, str] = ("fc1", "fc2"),
) -> Tensor:
    """Weighs each channel by what the whole map holds (Hu et al., 2017)."""
    means = average_pool(x, name=f"{name}.pool")
    squeezed = activation(conv(means, f"{name}.{layers[0]}", channels, 1))
    return multiply(x, gate(conv(squeezed, f"{name}.{layers[1]}", x.shape[-1], 1)), name)


def halve(x: Tensor, name: str, antialias: Antialias) -> Tensor:
    """A stride of 2 behind a low-pass filter (Zhang, 2019)."""
    if antialias == "average":
        return average_pool(x, 2, name)
    channels = x.shape[-1]
    binomial = np.outer([1, 2, 1], [1, 2, 1]) / 16
    weights = constant(np.broadcast_to(binomial, (channels, 1, 3, 3)))
    padded = pad(x, 1, f"{name}.pad", mode="reflect" if antialias == "blur" else "constant")
    return apply(ops.Conv((2, 2), groups=channels), padded, weights, constant(np.zeros(channels)), name=name)


def classifier(features: Tensor, name: str, classes: int) -> Tensor:
    """With 0 classes there is none, as in timm, and the features are the output."""
    if classes == 0:
        return flatten(features, "features")
    return fully_connected(features, name, class_count(classes))
