"""Each operator alone, at a size that real networks use."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zoo.graph import Graph, Shape, Tensor, apply, constant, input, ops
from zoo_benchmarks.cases import OPERATOR

MAP = (56, 56, 128)
SAME = ((1, 1), (1, 1))


def _alone(op: ops.Op, *shapes: Shape) -> Callable[[], Graph]:
    def build() -> Graph:
        inputs = [input(shape, f"input{index}") for index, shape in enumerate(shapes or [MAP])]
        return Graph(inputs, apply(op, *inputs))

    return build


def _weighted(op: ops.Op, shape: Shape, weights: Shape) -> Callable[[], Graph]:
    def seeded(shape: Shape) -> Tensor:
        return constant(np.random.default_rng(0).standard_normal(shape) / math.sqrt(math.prod(shape[1:])))

    def build() -> Graph:
        x = input(shape)
        return Graph(x, apply(op, x, seeded(weights), seeded(weights[:1])))

    return build


def _conv(shape: Shape, outputs: int, size: int, groups: int = 1, **geometry: Any) -> Callable[[], Graph]:
    op = ops.Conv(padding=((size // 2,) * 2,) * 2, groups=groups, **geometry)
    return _weighted(op, shape, (outputs, shape[2] // groups, size, size))


OPERATORS = {
    "conv_1x1": _conv((28, 28, 256), 512, 1),
    "conv_3x3": _conv((28, 28, 128), 128, 3),
    "conv_3x3_stride_2": _conv(MAP, 128, 3, stride=(2, 2)),
    "conv_3x3_dilated": _conv((28, 28, 128), 128, 3, dilation=(2, 2)),
    "conv_7x7_stem": _conv((224, 224, 3), 64, 7, stride=(2, 2)),
    "conv_grouped": _conv(MAP, 128, 3, groups=32),
    "depthwise_3x3": _conv(MAP, 128, 3, groups=128),
    "depthwise_5x5": _conv(MAP, 128, 5, groups=128),
    "deconv": _weighted(ops.Deconv((2, 2), SAME), (28, 28, 128), (64, 128, 4, 4)),
    "matmul": _weighted(ops.MatMul(), (2048,), (1000, 2048)),
    "max_pool": _alone(ops.Pool("max", (3, 3), (2, 2), SAME)),
    "average_pool": _alone(ops.Pool("average", (3, 3), (2, 2), SAME)),
    "l2_pool": _alone(ops.Pool("l2", (2, 2), (2, 2))),
    "global_average": _alone(ops.Reduce("mean", (1, 2))),
    "channel_max": _alone(ops.Reduce("max", (3,))),
    "relu": _alone(ops.Unary("clip", 0.0, math.inf)),
    **{name: _alone(ops.Unary(name, 1.0)) for name in ("elu", "swish")},
    **{name: _alone(ops.Unary(name)) for name in ("exp", "gelu", "hard_swish", "sigmoid", "softplus", "tanh")},
    "add": _alone(ops.Binary("add"), MAP, MAP),
    "mul_by_channel": _alone(ops.Binary("mul"), MAP, (1, 1, MAP[2])),
    "softmax": _alone(ops.Softmax(), (1024, 80)),
    "resize_nearest": _alone(ops.Resize((56, 56)), (28, 28, 128)),
    "resize_bilinear": _alone(ops.Resize((56, 56), "bilinear"), (28, 28, 128)),
    "pad": _alone(ops.Pad(((0, 0), *SAME, (0, 0)))),
    "pad_reflect": _alone(ops.Pad(((0, 0), *SAME, (0, 0)), "reflect")),
    "slice": _alone(ops.Slice(3, range(32, 96))),
    "concat": _alone(ops.Concat(3), MAP, MAP),
    "transpose": _alone(ops.Transpose((0, 2, 1)), (3136, 128)),
}


def source(model: str) -> str | Graph:
    """What `zoo.load` takes for a case's model."""
    return OPERATORS[model.removeprefix(OPERATOR)]() if model.startswith(OPERATOR) else model
