"""How far a result may be from that of `reference`, worked out from the operators that made it."""

import math
from dataclasses import dataclass

import numpy as np

from zoo.graph import DType, Graph, Tensor, TensorType, decode, encode, ops

F32_NOISE = 1e-5  # covers another order of summing, and a polynomial in place of exp
WINOGRAD_NOISE = 1e-4
ROUNDOFF = {DType.BF16: 2.0**-8, DType.F16: 2.0**-11}  # the most that one rounding moves a value, as a share of it

_SUMMING = (
    ops.Filter | ops.MatMul | ops.BatchMatMul | ops.Attention | ops.Normalize | ops.Pool | ops.Reduce | ops.Resize
)


@dataclass(frozen=True)
class Tolerance:
    """What has happened to a tensor's values along the worst path from an input."""

    exact: bool = True  # they were only moved, compared or converted
    summed: bool = False  # so errors follow the size of the largest value, not of each
    roundings: int = 0  # to 16 bits, which a fused step may skip
    roundoff: float = 0.0
    steps: int = 0  # by which integers may be off

    def allowed(self, want: np.ndarray, type: TensorType, winograd: bool) -> np.ndarray | float:
        """For each of the real values `want`, which for 16 bits are those before the last rounding."""
        if type.quantization:
            return (self.steps + 0.5) * np.asarray(type.quantization.scale)
        if self.exact:
            return 0.0
        finite = want[np.isfinite(want)].astype(np.float64)
        peak = np.abs(finite).max(initial=0)
        own = (F32_NOISE + ROUNDOFF.get(type.dtype, 0)) * np.abs(want)
        noise = F32_NOISE * (peak if self.summed else min(peak, 1))
        transforms = WINOGRAD_NOISE * (finite.max(initial=0) - finite.min(initial=0)) if winograd else 0
        # Each side may round an intermediate value its own way, and independent errors add as their squares.
        return own + noise + transforms + 2 * self.roundoff * math.sqrt(self.roundings) * peak


def tolerances(graph: Graph) -> dict[Tensor, Tolerance]:
    found = dict.fromkeys(graph.inputs, Tolerance())
    for node in graph.nodes:
        sources = {x: found[x] for x in node.inputs if x.batched}
        rounded = {x: x not in graph.inputs and x.dtype in ROUNDOFF and not _selects(x) for x in sources}
        steps = max(source.steps for source in sources.values())
        from_integers = any(x.type.quantization for x in sources)
        found[node] = Tolerance(
            exact=all(source.exact for source in sources.values())
            and (_selects(node) or isinstance(node.op, ops.Quantize))
            and not from_integers,
            summed=_sums(node) or any(source.summed for source in sources.values()),
            roundings=max(source.roundings + rounded[x] for x, source in sources.items()),
            roundoff=max(max(source.roundoff, ROUNDOFF.get(x.dtype, 0)) for x, source in sources.items()),
            steps=steps + bool(steps or not _is_exact_on_integers(node)),
        )
    return found


def departures(
    got: np.ndarray, want: np.ndarray, type: TensorType, allowed: np.ndarray | float, lenient: bool = False
) -> np.ndarray:
    """Where the stored values `got` are wrong. If `lenient`, NaN and infinity may stand for each other."""
    with np.errstate(all="ignore"):
        real, rounded = decode(got, type), decode(encode(want, type), type)
        close = (np.abs(real - want) <= allowed) & np.isfinite(want)
    right = close | (real == rounded) | (np.isnan(real) & np.isnan(rounded))
    right |= np.isnan(rounded) & (real == np.copysign(np.inf, want)) & np.isfinite(want)  # IEEE's f16 overflow
    if lenient:
        right |= (np.isnan(real) & np.isinf(want)) | (np.isinf(real) & np.isnan(want))
    return ~right


def _selects(node: Tensor) -> bool:
    """Whether each value of `node` is one of its inputs', or a constant, give or take its sign."""
    match node.op:
        case ops.Unary("clip" | "abs") | ops.Pool("max") | ops.Reduce("max" | "min") | ops.Resize(mode="nearest"):
            return True
    return isinstance(node.op, ops.Pad | ops.Slice | ops.Concat | ops.Reshape | ops.Transpose | ops.Dequantize)


def _sums(node: Tensor) -> bool:
    return not _selects(node) and isinstance(node.op, _SUMMING)


def _is_exact_on_integers(node: Tensor) -> bool:
    match node.op:
        case ops.Binary("add") | ops.Unary("leaky_relu") | ops.Pool("average") | ops.Reduce("mean"):
            return True
    return _selects(node) or isinstance(node.op, ops.Filter | ops.MatMul | ops.Quantize)
