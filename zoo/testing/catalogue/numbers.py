"""Cases at the edges of each number type."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from zoo.graph import (
    DType,
    Quantization,
    Shape,
    Tensor,
    TensorType,
    apply,
    constant,
    dequantize,
    ops,
    quantize,
    relu6,
    sigmoid,
)
from zoo.testing.case import Case, dense

_BYTES = Quantization(1.0)


def _ties(random: np.random.Generator, type: TensorType) -> np.ndarray:
    """Values halfway between two of each type's, and some beyond its ends."""
    halves = [1 + np.arange(1, 9) * 2.0**-bits for bits in (8, 11)] + [np.arange(0.5, 9) / 16]
    edges = np.concatenate([*halves, [0, 1e-7, 3e-5, 65504, 65520, 1e10, 3.4e38]])
    values = 5 * dense(random, type)
    values.flat[: 2 * len(edges)] = np.concatenate([edges, -edges])
    return values


def conversions() -> Iterator[Case]:
    for dtype in (DType.BF16, DType.F16, DType.U8):
        to = Quantization(1 / 16, 101) if dtype == DType.U8 else dtype
        case = partial(Case, dtypes=(dtype,), typing="built")
        yield case("quantize-ties", partial(quantize, to=to), [(5, 7, 3)], _ties, quick=True)
        yield case("there-and-back", partial(_round_trip, to=to), [(3, 5, 19)], _ties, quick=True)
        yield case("there-and-back-one", partial(_round_trip, to=to), [(1,)])
        yield case("there-and-back-large", partial(_round_trip, to=to), [(40, 41, 24)])
    yield Case(
        "uneven-scale", partial(quantize, to=Quantization(0.0173, 7)), [(9, 65)], dtypes=(DType.U8,), typing="built"
    )


def _round_trip(x: Tensor, to: Quantization | DType) -> Tensor:
    return dequantize(quantize(x, to))


def _saturated(random: np.random.Generator, type: TensorType) -> np.ndarray:
    """The first item is all at the top of uint8, and the others at either end."""
    values = np.where(random.random(type.shape) < 0.8, 255, -255).astype(np.float32)
    values[0] = 255
    return values


def _deep_sum(x: Tensor, op: ops.Op, shape: Shape, offset: int, weight_offset: int | None) -> Tensor:
    """Every product is as large as it can be. A step is 1/100 of the largest sum, and each bias puts one on a tie."""
    outputs, depth = shape[0], int(np.prod(shape[1:]))
    low, high = (-128, 127) if weight_offset is None else (0, 255)
    rows = np.where(
        np.random.default_rng(depth).random((outputs, depth)) < np.linspace(0, 1, outputs)[:, None], low, high
    )
    steps = Quantization((1.0,) * outputs) if weight_offset is None else Quantization(1.0, weight_offset)
    weights = constant(rows.reshape(shape), "weights", DType.I8 if weight_offset is None else DType.U8, steps)
    step = 2 ** int(np.log2(255 * 255 * depth / 100) + 1)
    sums = (rows - steps.offset).sum(axis=1) * (255 - offset)
    bias = constant(step // 2 - sums % step - np.arange(outputs) % 2, "bias", DType.I32, _BYTES.times(steps))
    return apply(op, quantize(x, Quantization(1.0, offset)), weights, bias, quantization=Quantization(float(step), 128))


def _rescaled(x: Tensor, ratio: float) -> Tensor:
    """Sums of either sign, scaled by `ratio` on their way to the output."""
    steps = Quantization(tuple(ratio * np.linspace(1, 2, 17)))
    weights = constant(np.arange(-8, 9).reshape(17, 1, 1, 1), "weights", DType.I8, steps)
    bias = constant(np.trunc(np.arange(-8, 9) * min(3 / ratio, 2**27)), "bias", DType.I32, steps)
    return apply(
        ops.Conv(), quantize(x * 8, Quantization(1.0, 128)), weights, bias, quantization=Quantization(1.0, 100)
    )


def _large_average(x: Tensor, op: ops.Op) -> Tensor:
    return apply(op, quantize(x + 2000, DType.F16))


def _flat(random: np.random.Generator, type: TensorType) -> np.ndarray:
    """Every addition to a running sum rounds the same way, so its error grows with the count."""
    return np.full(type.shape, 3.7, np.float32)


def _squashed_overflow(x: Tensor, layer: str) -> list[Tensor]:
    """Some of the layer's values pass 65,504. Kept as infinity, they would come out as 1, 6 or 0."""
    narrow = quantize(x * 200, DType.F16)
    if layer == "conv":
        weights = constant(256 * np.eye(x.shape[-1])[..., None, None], "weights", DType.F16)
        large = apply(ops.Conv(), narrow, weights, constant(np.zeros(x.shape[-1])))
    else:
        large = narrow * 256 if layer == "mul" else quantize(x * 51200, DType.F16)
    small = dequantize(large) * 1e-5
    return [sigmoid(small), relu6(small), 1 / (small * small + 1)]


def long_sums() -> Iterator[Case]:
    case = partial(Case, draw=_flat, dtypes=(DType.F32, DType.BF16))
    for label, op, shape in [
        ("mean", ops.Reduce("mean", (1, 2)), (720, 1280, 1)),
        ("mean", ops.Reduce("mean", (1, 2)), (240, 320, 17)),
        ("mean", ops.Reduce("mean", (1, 2, 3)), (540, 960, 3)),
        ("sum", ops.Reduce("sum", (1,)), (1_000_003,)),
        ("average", ops.Pool("average", (300, 400), (1, 1)), (300, 400, 2)),
        ("l2", ops.Pool("l2", (300, 400), (1, 1)), (300, 400, 2)),
    ]:
        yield case(f"{label}-{'x'.join(map(str, shape))}", partial(apply, op), [shape])
    yield Case("softmax-1000003", _softmax_times_count, [(1_000_003,)], _two_levels, dtypes=(DType.F32,))
    # More than 2^24 steps in all, which f32 no longer counts one by one.
    yield Case(
        "mean-400x400x3", partial(apply, ops.Reduce("mean", (1, 2))), [(400, 400, 3)], _bright, dtypes=(DType.U8,)
    )


def _two_levels(random: np.random.Generator, type: TensorType) -> np.ndarray:
    values = np.zeros(type.shape, np.float32)
    values[:, 0] = 1
    return values


def _bright(random: np.random.Generator, type: TensorType) -> np.ndarray:
    return random.uniform(2, 3, type.shape).astype(np.float32)


def _softmax_times_count(x: Tensor) -> Tensor:
    return apply(ops.Softmax(), x) * x.shape[-1]


def extremes() -> Iterator[Case]:
    case = partial(Case, dtypes=(DType.U8,), typing="built")
    padded = partial(ops.Conv, padding=((1, 1), (1, 1)))
    for label, op, shape, weights in [
        ("pointwise", ops.Conv(), (2, 3, 2050), (18, 2050, 1, 1)),
        ("conv", padded(), (4, 3, 515), (17, 515, 3, 3)),
        ("grouped", padded(groups=8), (4, 5, 32), (32, 4, 3, 3)),
        ("depthwise", padded(groups=35), (4, 5, 35), (35, 1, 3, 3)),
        ("matmul", ops.MatMul(), (9000,), (19, 9000)),
    ]:
        for offset, weight_offset in [(0, None), (131, None), (0, 255), (3, 0)]:
            name = f"{label}-offset{offset}-{'i8' if weight_offset is None else f'u8-offset{weight_offset}'}"
            build = partial(_deep_sum, op=op, shape=weights, offset=offset, weight_offset=weight_offset)
            yield case(name, build, [shape], _saturated, quick=label in ("pointwise", "depthwise") and not offset)
    for label, op, shape, weights in [
        ("conv", ops.Conv(), (3, 3, 4096), (5, 4096, 3, 3)),
        ("matmul", ops.MatMul(), (70000,), (5, 70000)),
    ]:
        for weight_offset in (None, 0):
            name = f"{label}-sum-beyond-int32-{'i8' if weight_offset is None else 'u8'}"
            build = partial(_deep_sum, op=op, shape=weights, offset=0, weight_offset=weight_offset)
            yield case(name, build, [shape], _saturated, may_decline=True)
    for layer in ("quantize", "mul", "conv"):
        squashed = partial(_squashed_overflow, layer=layer)
        yield case(f"overflow-{layer}", squashed, [(4, 5, 19)], dtypes=(DType.F16,), quick=layer == "conv")
    for ratio in (1e-12, 3e-8, 0.25, 0.5, 3.0, 1000.0):
        yield case(f"ratio{ratio}", partial(_rescaled, ratio=ratio), [(8, 9, 1)], quick=ratio == 3)
    for label, op in [("mean", ops.Reduce("mean", (1, 2))), ("pool", ops.Pool("average", (7, 7), (1, 1)))]:
        yield case(f"{label}-sum-beyond-f16", partial(_large_average, op=op), [(7, 7, 16)], dtypes=(DType.F16,))
