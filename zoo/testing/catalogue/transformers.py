"""Cases for norms, attention and products of two activations."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from zoo import graph
from zoo.graph import DType, Shape, Tensor, TensorType, apply, constant, ops, parameter
from zoo.testing.case import Case, dense
from zoo.testing.catalogue.sizes import layer_case

_FLOATS = (DType.F32, DType.BF16, DType.F16)


def _normalized(x: Tensor, axis: int, groups: int = 1, epsilon: float = 1e-5) -> Tensor:
    scale, shift = (parameter(name, x.shape[-1:], "scale") for name in ("scale", "shift"))
    return apply(ops.Normalize(axis, groups, epsilon), x, scale, shift)


def _uneven(random: np.random.Generator, type: TensorType) -> np.ndarray:
    """Each row and channel has a mean of its own, so that statistics taken from the wrong place show."""
    rows, channels = random.normal(0, 2, (*type.shape[:-1], 1)), random.normal(0, 2, type.shape[-1])
    return (dense(random, type) + rows + channels).astype(np.float32)


def _far_from_zero(random: np.random.Generator, type: TensorType) -> np.ndarray:
    """The mean of the squares less the square of the mean would lose most of the variance's digits."""
    return dense(random, type) + np.float32(30)


def _loud(random: np.random.Generator, type: TensorType) -> np.ndarray:
    """Their squares overflow f16."""
    return dense(random, type) * np.float32(3000)


def norms() -> Iterator[Case]:
    uneven, quick = {"draw": _uneven}, {"draw": _uneven, "quick": True}
    yield layer_case("layer", _normalized, (5, 37), quick, axis=2)
    for shape in [(3,), (16,), (7, 8), (9, 384), (3, 1030), (5, 6, 96), (300, 5)]:
        yield layer_case("layer", _normalized, shape, uneven, axis=len(shape))
    yield layer_case("layer", _normalized, (3, 5, 19), uneven, axis=2, epsilon=0.5)
    yield layer_case("instance", _normalized, (5, 6, 19), quick, axis=1, groups=19)
    yield layer_case("instance", _normalized, (40, 41, 8), uneven, axis=1, groups=8)
    yield layer_case("instance", _normalized, (3, 17, 64), uneven, axis=2, groups=64)
    yield layer_case("group", _normalized, (5, 6, 24), quick, axis=1, groups=4)
    for shape, groups in [((7, 7, 64), 32), ((4, 3, 130), 2), ((6, 5, 9), 1), ((9, 96), 3)]:
        yield layer_case("group", _normalized, shape, uneven, axis=1, groups=groups)
    yield layer_case("group", _normalized, (5, 48), uneven, axis=2, groups=3)
    for label, shape, axis, groups in [("layer", (4, 96), 2, 1), ("instance", (24, 25, 5), 1, 5)]:
        build = partial(_normalized, axis=axis, groups=groups)
        yield Case(f"{label}-far-from-zero", build, [shape], _far_from_zero, dtypes=(DType.F32,))
        yield Case(f"{label}-loud", build, [shape], _loud, dtypes=_FLOATS)
    yield Case("instance-large", partial(_normalized, axis=1, groups=3), [(360, 640, 3)], _uneven, dtypes=(DType.F32,))


def _attended(*inputs: Tensor, heads: int, bias: Shape | None = None, scale: float | None = None) -> Tensor:
    queries, keys, values = inputs
    added = parameter("bias", bias, "bias") if bias else None
    return graph.attention(queries, keys, values, heads=heads, scale=scale, bias=added)


def _masked(x: Tensor) -> Tensor:
    """The last queries see nothing of the first keys, so a running maximum starts at minus infinity."""
    tokens = x.shape[1]
    mask = np.where(np.tri(tokens, k=-1), -np.inf, 0)
    return graph.attention(x, x, x, heads=2, bias=constant(mask))


def _from_one_projection(x: Tensor) -> Tensor:
    width = x.shape[-1] // 3
    q, k, v = (apply(ops.Slice(2, range(start, start + width)), x) for start in range(0, 3 * width, width))
    return graph.attention(q, k, v, heads=3)


def attentions() -> Iterator[Case]:
    def case(
        queries: int,
        keys: int,
        heads: int,
        width: int,
        *,
        value_width: int | None = None,
        leading: Shape = (),
        bias: Shape | None = None,
        quick: bool = False,
    ) -> Case:
        sizes = [(queries, heads * width), (keys, heads * width), (keys, heads * (value_width or width))]
        shapes = [(*leading, *size) for size in sizes]
        words = ["x".join(map(str, shape)) for shape in shapes[::2]] + [f"heads{heads}"]
        words += [f"bias{'x'.join(map(str, bias))}"] if bias else []
        return Case("-".join(words), partial(_attended, heads=heads, bias=bias), shapes, quick=quick)

    yield case(7, 9, 2, 5, quick=True)
    yield case(1, 1, 1, 1)
    yield case(1, 50, 4, 16)
    yield case(17, 17, 3, 64)
    yield case(33, 65, 1, 33)
    yield case(197, 197, 2, 32)
    yield case(20, 700, 1, 8)
    yield case(25, 25, 2, 32, value_width=64)
    yield case(9, 9, 3, 8, leading=(4,))
    yield case(6, 11, 2, 8, bias=(2, 6, 11), quick=True)
    yield case(5, 19, 3, 4, bias=(19,))
    yield case(9, 9, 2, 16, leading=(3,), bias=(1, 3, 1, 9, 9))
    yield Case("sharp", partial(_attended, heads=1, scale=2.0), [(12, 16), (90, 16), (90, 16)])
    yield Case("negative-scale", partial(_attended, heads=2, scale=-0.3), [(5, 8)] * 3)
    yield Case("masked", _masked, [(150, 8)])
    yield Case("one-projection", _from_one_projection, [(13, 72)])


def products() -> Iterator[Case]:
    for *leading, rows, depth, columns in [
        (2, 5, 7, 19),
        (1, 1, 1),
        (1, 64, 33),
        (17, 3, 1),
        (16, 16, 16),
        (3, 31, 65, 40),
        (2, 3, 4, 9, 8),
        (130, 32, 130),
        (4, 2050, 5),
    ]:
        name = "x".join(map(str, (*leading, rows, depth, columns)))
        yield Case(name, graph.matmul, [(*leading, rows, depth), (*leading, depth, columns)], quick=rows == 5)
    yield Case("itself", lambda x: graph.matmul(x, x), [(9, 9)])
    yield Case("gram", lambda x: graph.matmul(graph.transpose(x, (0, 2, 1)), x), [(50, 12)])
