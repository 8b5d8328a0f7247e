"""Cases for the operators that have no weights."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, get_args

import numpy as np

from zoo import graph
from zoo.graph import DType, Shape, Tensor, TensorType, apply, binary, concat, ops
from zoo.testing.case import Case, dense
from zoo.testing.catalogue.filters import QUICK
from zoo.testing.catalogue.sizes import CHANNELS, Dice, layer_case

_LANDMARKS = np.array([0, 1e-4, 0.5, 1, 3, 6, 10, 20, 50, 80, 100, 1e4], np.float32)


def _wide(random: np.random.Generator, type: TensorType) -> np.ndarray:
    """With the values where an activation bends, and where a careless formula overflows."""
    values = 3 * dense(random, type)
    if type.dtype != DType.U8:
        values.flat[: 2 * len(_LANDMARKS)] = np.concatenate([_LANDMARKS, -_LANDMARKS[1:], [1]])
    return values


def _positive(random: np.random.Generator, type: TensorType) -> np.ndarray:
    return np.abs(_wide(random, type)) + np.float32(0.25)


def _negative(random: np.random.Generator, type: TensorType) -> np.ndarray:
    """Shows a maximum that starts from zero, or that takes in the padding."""
    return -np.abs(dense(random, type)) - np.float32(0.5)


def _op_case(label: str, op: ops.Op, shape: Shape, **fields: Any) -> Case:
    return layer_case(label, partial(apply, op), shape, fields)


def pools() -> Iterator[Case]:
    dice = Dice("pool")
    windows: list[dict[str, Any]] = [
        {"size": 3, "stride": 2, "padding": 1},
        {"size": 2},
        {"size": 3, "stride": 2, "padding": (0, 1)},
        {"size": 2, "stride": 1, "padding": (0, 1)},
        {"size": 3, "stride": 2, "padding": 1, "ceil": True},
        {"size": (2, 5), "stride": (3, 2), "padding": ((1, 0), (2, 3)), "ceil": True},
        {"size": 9, "stride": 1, "padding": 4},
    ]
    for index, window in enumerate(windows):
        shapes = [dice.map(dice.choice(CHANNELS), 4) if index else (7, 8, 19) for _ in range(3)]
        fields = {"quick": not index}
        yield layer_case(
            "max", graph.max_pool, shapes[0], fields | {"draw": _negative if index % 2 else dense}, **window
        )
        yield layer_case("average", graph.average_pool, shapes[1], fields, **window)
        if "padding" in window:
            yield layer_case("average", graph.average_pool, shapes[2], count_padding=False, **window)
    yield layer_case("l2", graph.l2_pool, (7, 8, 19), QUICK, size=3, stride=2, padding=1)
    yield layer_case("l2", graph.l2_pool, (8, 6, 32), size=3, stride=2, padding=1, ceil=True, count_padding=False)
    yield _op_case("average-whole", ops.Pool("average", (7, 7), (2, 2)), (7, 7, 130))


def reductions() -> Iterator[Case]:
    layouts = [((7, 7, 35), (1, 2)), ((5, 4, 33), (3,)), ((9, 17), (1,)), ((3, 6, 5), (2,)), ((6, 5, 7), (1, 2, 3))]
    for function in get_args(ops.ReduceKind):
        for index, (shape, axes) in enumerate(layouts):
            quick, draw = index < 2 and function in ("mean", "max"), _negative if function == "max" else dense
            label = f"{function}-axes{''.join(map(str, axes))}"
            yield _op_case(label, ops.Reduce(function, axes), shape, quick=quick, draw=draw)
    for shape in [(1, 1, 16), (7, 7, 1280), (56, 56, 8)]:
        yield _op_case("mean-axes12", ops.Reduce("mean", (1, 2)), shape)


def unary() -> Iterator[Case]:
    arguments: dict[str, list[tuple[float, ...]]] = {
        "clip": [(0, math.inf), (0, 6), (-1.5, 0.75), (-math.inf, 1)],
        "elu": [(1,), (0.3,)],
        "leaky_relu": [(0.1,), (1.5,)],
        "linear": [(-1.25, 0.5)],
        "power": [(-0.75,), (1.5,)],
        "swish": [(1,), (1.7,)],
    }
    for function in get_args(ops.UnaryFunction):
        draw = _positive if function in ("log", "power", "sqrt") else _wide
        for index, values in enumerate(arguments.get(function, [()])):
            label = "_".join([function, *map(str, values)])
            quick = not index and function in ("clip", "leaky_relu", "sigmoid", "gelu", "log")
            yield _op_case(label, ops.Unary(function, *map(float, values)), (3, 7, 19), draw=draw, quick=quick)
    for exponent in (2, 3):
        yield _op_case(f"power_{exponent}-signed", ops.Unary("power", float(exponent)), (5, 13))
    for shape in [(1,), (16,), (65,), (40, 41, 24)]:
        yield layer_case("relu", graph.relu, shape)


def _with_constant(x: Tensor, function: ops.BinaryFunction, of: Shape, first: bool = False) -> Tensor:
    values = Dice(function).uniform(0.5, 1) + np.arange(math.prod(of)).reshape(of) % 7 / 4
    return binary(function, values, x) if first else binary(function, x, values)


def binary_functions() -> Iterator[Case]:
    def pair(function: ops.BinaryFunction, *shapes: Shape, quick: bool = False) -> Case:
        name = "-".join([function, *("x".join(map(str, shape)) for shape in shapes)])
        return Case(name, partial(binary, function), shapes, _positive if function == "div" else dense, quick=quick)

    for function in get_args(ops.BinaryFunction):
        yield pair(function, (5, 3, 19), (5, 3, 19), quick=function == "add")
        yield layer_case("", _with_constant, (4, 5, 33), {"quick": function == "mul"}, function=function, of=(33,))
    yield pair("mul", (6, 5, 40), (1, 1, 40), quick=True)
    yield pair("mul", (1, 1, 17), (4, 3, 17))
    yield pair("mul", (7, 3, 16), (7, 3, 1))
    yield pair("sub", (5, 1, 3), (1, 6, 3))
    yield pair("sub", (2, 1, 4, 1), (1, 3, 4, 5))
    yield pair("add", (1,), (1,))
    yield pair("add", (28, 28, 64), (28, 28, 64))
    yield Case("add-itself", lambda x: x + x, [(3, 5, 17)])
    yield layer_case("", _with_constant, (3, 4, 9), function="sub", of=(), first=True)
    yield layer_case("", _with_constant, (3, 4, 9), {"draw": _positive}, function="div", of=(9,), first=True)
    yield layer_case("", _with_constant, (75, 2), function="add", of=(75, 2))
    yield layer_case("", _with_constant, (4, 6, 1), function="mul", of=(4, 1, 5))


def softmaxes() -> Iterator[Case]:
    yield layer_case("", graph.softmax, (5, 37), QUICK)
    for shape in [(1,), (2,), (16,), (1001,), (300, 2), (4, 5, 21)]:
        yield layer_case("", graph.softmax, shape)
    yield layer_case("wide", graph.softmax, (3, 40), {"draw": _wide})
    for beta in (0.25, -2.0):
        yield layer_case("", graph.softmax, (3, 65), beta=beta)


def resizes() -> Iterator[Case]:
    dice = Dice("resize")
    for mode in get_args(ops.ResizeMode):
        size = (3, 2) if mode == "area" else (10, 12)
        yield layer_case("", graph.resize, (5, 6, 19), QUICK, size=size, mode=mode)
        yield layer_case("", graph.resize, (13, 4, 32), size=(1, 9), mode=mode)
        for coordinates in get_args(ops.Coordinates) if mode != "area" else ["half_pixel"]:
            shape, sides = dice.map(dice.choice(CHANNELS), 2), dice.map(1)[:2]
            yield layer_case("", graph.resize, shape, size=sides, mode=mode, coordinates=coordinates)
    for rounding in get_args(ops.Rounding):
        yield _op_case(rounding, ops.Resize((8, 3), "nearest", "asymmetric", rounding), (4, 6, 8))
    yield _op_case("scales", ops.Resize((8, 4), "bilinear", scales=(1.7, 0.6)), (5, 7, 16))


def copies() -> Iterator[Case]:
    for mode in get_args(ops.PadMode):
        yield _op_case(f"pad-{mode}", ops.Pad(((0, 0), (1, 2), (3, 0), (0, 0)), mode), (4, 5, 19), quick=mode != "edge")
        yield _op_case(f"pad-{mode}", ops.Pad(((0, 0), (0, 1), (2, 3)), mode, -0.75), (6, 4))
    for shape, axis, span in [
        ((3, 4, 37), 3, range(3, 22)),
        ((75, 85), 2, range(2, 4)),
        ((9, 8, 16), 1, range(1, 9, 2)),
        ((4, 7, 5), 2, range(6, -1, -1)),
        ((2, 3, 33), 3, range(32, 0, -3)),
        ((10,), 1, range(9, 10)),
    ]:
        yield _op_case(f"slice-axis{axis}", ops.Slice(axis, span), shape, quick=shape[-1] == 37)
    joins: list[tuple[int, list[Shape]]] = [
        (3, [(3, 4, 5), (3, 4, 19)]),
        (3, [(5, 5, 16), (5, 5, 64), (5, 5, 32), (5, 5, 16)]),
        (2, [(7, 2), (7, 2), (7, 1), (7, 80)]),
        (1, [(12, 7), (48, 7), (1, 7)]),
        (2, [(3, 1, 8), (3, 6, 8)]),
    ]
    for axis, shapes in joins:
        name = f"concat-axis{axis}-{'+'.join(str(shape[axis - 1]) for shape in shapes)}"
        yield Case(name, partial(_joined, axis=axis), shapes, quick=shapes[0] == (3, 4, 5))
    yield Case("concat-itself", lambda x: concat([x, x, x]), [(3, 4, 7)])
    yield Case("concat-constant", lambda x: concat([graph.constant(np.linspace(-1, 1, 9)[None]), x]), [(12,)])
    yield layer_case("reshape", partial(graph.reshape, shape=(-1, 17)), (4, 3, 51), QUICK)
    for shape, order in [
        ((5, 6, 19), (0, 3, 1, 2)),
        ((3, 17, 33), (0, 2, 3, 1)),
        ((4, 7, 16), (0, 2, 1, 3)),
        ((65, 18), (0, 2, 1)),
        ((3, 4, 2, 2, 5), (0, 1, 3, 2, 4, 5)),
        ((2, 3, 3, 4, 5), (0, 4, 2, 5, 3, 1)),
    ]:
        yield layer_case("transpose", graph.transpose, shape, {"quick": shape == (5, 6, 19)}, order=order)
    yield layer_case("shuffle", graph.channel_shuffle, (5, 4, 24), groups=3)


def _joined(*parts: Tensor, axis: int) -> Tensor:
    return concat(parts, axis=axis)
