"""What most architectures share."""

from numbers import Integral, Real
from typing import Any

from zoo.errors import Error
from zoo.graph import Tensor, average_pool, batch_norm, conv, fully_connected, input

Size = int | tuple[int, int]  # a square's side, or (height, width)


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


def scaled(channels: int, width: float) -> int:
    """`channels` times `width`, to the nearest multiple of 8 that loses at most a tenth, as MobileNets are trained."""
    if not isinstance(width, Real) or not 0 < width < 1000:
        raise Error(f"width must be a positive multiplier such as 0.75, not {width!r}.")
    nearest = max(8, int(channels * width + 4) // 8 * 8)
    return nearest if nearest >= 0.9 * channels * width else nearest + 8


def conv_bn(x: Tensor, name: str, outputs: int, size: int, **options: Any) -> Tensor:
    """A convolution, padded by half its size unless told otherwise, and batch norm."""
    options.setdefault("padding", size // 2)
    return batch_norm(conv(x, name, outputs, size, bias=False, **options), f"{name}/bn")


def depthwise_bn(x: Tensor, name: str, size: int, stride: int = 1) -> Tensor:
    return conv_bn(x, name, x.shape[-1], size, stride=stride, groups=x.shape[-1])


def classifier(x: Tensor, classes: int) -> Tensor:
    return fully_connected(average_pool(x, name="pool"), "classifier", class_count(classes))
