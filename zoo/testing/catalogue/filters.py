"""Cases for the operators that have weights."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from zoo.graph import Shape, Tensor, apply, conv, deconv, fully_connected, hints, ops, parameter, relu
from zoo.testing.case import Case, dense, sparse
from zoo.testing.catalogue.sizes import BATCHES, CHANNELS, Dice, layer_case

QUICK = {"quick": True}


def _conv(x: Tensor, method: str = "default", rectified: bool = False, **arguments: Any) -> Tensor:
    """`rectified` puts a ReLU in front, from which a backend can tell that the input is sparse."""
    key = "depthwise_method" if method in ("gemv", "optimized3x3") else "method"
    with hints(**{key: method}):
        return conv(relu(x) if rectified else x, "conv", **arguments)


def _conv_case(shape: Shape, case: dict[str, Any] | None = None, **arguments: Any) -> Case:
    draw = sparse if arguments.get("rectified") else dense
    return layer_case("", _conv, shape, {"draw": draw} | (case or {}), **arguments)


def _window(dice: Dice, size: int) -> dict[str, Any]:
    uneven = (dice.randrange(size), dice.randrange(size)), (dice.randrange(size), dice.randrange(size))
    padding = dice.choice([size // 2, size // 2, 0, (size // 2 - 1, size // 2), uneven])
    return {"size": size, "stride": dice.choice([1, 1, 2]), "padding": padding}


def pointwise() -> Iterator[Case]:
    dice = Dice("pointwise")
    yield _conv_case((5, 3, 19), QUICK, outputs=70, size=1)
    yield _conv_case((4, 5, 64), QUICK, outputs=64, size=1, rectified=True)
    for inputs, outputs in zip(dice.each(CHANNELS), dice.each(CHANNELS), strict=True):
        yield _conv_case(dice.map(inputs), {"batch": dice.choice(BATCHES)}, outputs=outputs, size=1)
    for inputs, outputs in [(17, 33), (64, 130), (130, 64), (256, 128), (520, 255), (1030, 96)]:
        yield _conv_case(dice.map(inputs), outputs=outputs, size=1, rectified=True)
    yield _conv_case((7, 7, 1100), outputs=72, size=1)
    yield _conv_case((1, 1, 96), outputs=130, size=1)
    yield _conv_case((56, 56, 16), outputs=24, size=1)
    yield _conv_case((14, 13, 64), outputs=128, size=1, stride=2, rectified=True)
    yield _conv_case((9, 10, 24), outputs=17, size=1, stride=(3, 2))
    yield _conv_case((6, 5, 16), outputs=32, size=1, padding=(1, 2))


def dense_windows() -> Iterator[Case]:
    dice = Dice("conv")
    yield _conv_case((11, 12, 3), QUICK, outputs=32, size=3, stride=2, padding=(0, 1))
    yield _conv_case((7, 6, 18), QUICK, outputs=21, size=3, stride=2, padding=1)
    for inputs, outputs in list(zip(dice.each(CHANNELS), dice.each(CHANNELS), strict=True))[:16]:
        size = dice.choice([2, 3, 3, 3, 5])
        yield _conv_case(
            dice.map(inputs, size), {"batch": dice.choice(BATCHES)}, outputs=outputs, **_window(dice, size)
        )
    yield _conv_case((30, 29, 3), outputs=64, size=7, stride=2, padding=3)
    yield _conv_case((24, 24, 3), outputs=16, size=7, stride=2, padding=(2, 3))
    yield _conv_case((27, 23, 3), outputs=24, size=11, stride=4, padding=2)
    yield _conv_case((14, 14, 64), outputs=64, size=3, stride=2, padding=1, rectified=True)
    yield _conv_case((9, 12, 17), outputs=16, size=(1, 7), padding=((0, 0), (3, 3)))
    yield _conv_case((12, 9, 16), outputs=9, size=(3, 1), stride=(2, 1), padding=((1, 1), (0, 0)))
    yield _conv_case((13, 11, 16), outputs=32, size=3, dilation=2, padding=2)
    yield _conv_case((15, 16, 5), outputs=7, size=(2, 3), dilation=(4, 3), stride=(1, 2), padding=((0, 3), (2, 1)))
    yield _conv_case((1, 1, 32), outputs=16, size=3, padding=1)
    yield _conv_case((2, 3, 8), outputs=8, size=3, padding=4)
    yield _conv_case((5, 5, 16), outputs=40, size=5)


def grouped() -> Iterator[Case]:
    dice = Dice("grouped")
    for width in (2, 3, 4, 8, 16, 32):
        groups = max(2, 32 // width)
        shape = (5, 6, width * groups)
        yield _conv_case(shape, {"quick": width in (3, 4, 16)}, outputs=shape[2], size=3, padding=1, groups=groups)
        for groups in (dice.choice([2, 3, 5]), min(32, 256 // width)):
            window, rectified = _window(dice, 3), groups > 5
            yield _conv_case(
                dice.map(width * groups, 3), outputs=width * groups, groups=groups, rectified=rectified, **window
            )
    yield _conv_case((14, 14, 128), outputs=128, size=3, stride=2, padding=(0, 1), groups=32)
    yield _conv_case((7, 9, 48), outputs=120, size=1, groups=3)
    yield _conv_case((8, 7, 32), outputs=8, size=3, padding=1, groups=8)
    yield _conv_case((9, 9, 16), outputs=64, size=5, padding=2, groups=4)
    yield _conv_case((10, 9, 32), outputs=32, size=3, dilation=2, padding=2, groups=4)


def depthwise() -> Iterator[Case]:
    dice = Dice("depthwise")

    def case(shape: Shape, fields: dict[str, Any] | None = None, multiplier: int = 1, **arguments: Any) -> Case:
        return _conv_case(shape, fields, outputs=shape[2] * multiplier, groups=shape[2], **arguments)

    yield case((7, 9, 19), QUICK, size=3, padding=1)
    yield case((8, 9, 32), QUICK, size=3, stride=2, padding=(0, 1))
    yield case((6, 7, 24), QUICK, size=5, padding=2)
    yield case((5, 6, 5), QUICK, multiplier=2, size=3, padding=1)
    for channels in dice.each(CHANNELS[1:])[:16]:
        size = dice.choice([3, 3, 5])
        yield case(dice.map(channels, size), {"batch": dice.choice(BATCHES)}, **_window(dice, size))
    yield case((1, 1, 48), size=3, padding=1)
    yield case((2, 31, 16), size=5, stride=2, padding=2)
    yield case((56, 56, 32), size=3, padding=1, rectified=True)
    yield case((9, 8, 16), multiplier=3, size=5, stride=2, padding=2)
    yield case((7, 7, 3), multiplier=16, size=3)
    yield case((12, 13, 40), size=3, dilation=2, padding=2)
    yield case((9, 10, 33), size=7, padding=3)
    yield case((8, 11, 16), size=(1, 3), stride=(3, 1))
    yield case((6, 6, 17), size=1)


def methods() -> Iterator[Case]:
    dice = Dice("method")
    for method in ("winograd", "gemm", "direct"):
        yield _conv_case((7, 9, 16), QUICK, outputs=32, size=3, padding=1, method=method)
        yield _conv_case((9, 8, 12), outputs=20, size=5, stride=2, padding=2, method=method)
        yield _conv_case((6, 7, 32), outputs=17, size=1, method=method)
    for inputs, outputs in [(1, 1), (3, 16), (8, 33), (17, 64), (32, 7), (64, 128), (65, 48), (130, 65)]:
        padding = dice.choice([1, 1, 0, (0, 1), ((2, 0), (1, 2))])
        fields = {"batch": dice.choice(BATCHES)}
        yield _conv_case(dice.map(inputs, 3), fields, outputs=outputs, size=3, padding=padding, method="winograd")
    for shape in [(1, 1, 16), (4, 4, 32), (13, 13, 64), (26, 28, 32)]:
        yield _conv_case(shape, outputs=64, size=3, padding=1, method="winograd", rectified=shape[0] == 13)
    for method in ("gemv", "optimized3x3"):
        yield _conv_case((9, 7, 24), outputs=24, groups=24, size=3, padding=1, method=method)
        yield _conv_case((9, 7, 16), outputs=16, groups=16, size=5, stride=2, padding=2, method=method)


def transposed() -> Iterator[Case]:
    case = partial(layer_case, "", partial(deconv, name="deconv"))
    yield case((4, 5, 9), QUICK, outputs=18, size=3, stride=2, padding=1, inner_border=1)
    yield case((7, 6, 32), outputs=16, size=2, stride=2)
    yield case((5, 7, 17), outputs=33, size=4, stride=2, padding=1)
    yield case((1, 1, 64), outputs=8, size=4)
    yield case((6, 5, 8), outputs=3, size=(3, 5), stride=(1, 3), padding=((0, 1), (2, 1)), inner_border=(0, 2))
    yield case((4, 4, 5), outputs=7, size=2, stride=3)
    yield case((5, 6, 12), outputs=8, size=3, stride=2, dilation=2, groups=4)
    yield case((6, 6, 16), outputs=16, size=4, stride=2, padding=1, groups=16)


def _rows(x: Tensor, outputs: int) -> Tensor:
    weights = parameter("weights", (outputs, x.shape[-1]), "weights")
    return apply(ops.MatMul(), x, weights, parameter("biases", (outputs,), "bias"))


def matrices() -> Iterator[Case]:
    case = partial(layer_case, "", partial(fully_connected, name="dense"))
    yield case((70,), QUICK, outputs=37)
    for inputs, outputs, batch in [(1, 1, 2), (3, 130, 3), (64, 64, 8), (129, 10, 9), (2048, 100, 2), (96, 1001, 5)]:
        yield case((inputs,), {"batch": batch}, outputs=outputs)
    yield case((3, 4, 5), outputs=11)
    yield layer_case("rows", _rows, (13, 33), outputs=17)
    yield layer_case("rows", _rows, (3, 5, 16), outputs=32)
