"""One running float32 sum drifts by a percent over a large map. So short parts are summed in it, and those in float64.

Each function takes a list of vectors. Integer sums are exact, and stay as they are.
"""

from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors.values import F32, F64, Value

TERMS_PER_PART = 64  # which drift by a millionth at most


def _widened(part: Value) -> Value:
    return part.convert("fpext", F64) if part.is_float else part


@unrolled
def no_parts(like: list[Value]) -> list[Value]:
    return [_widened(vector.like(0)) for vector in like]


@unrolled
def add_part(parts: list[Value], part: list[Value]) -> list[Value]:
    return [total + _widened(vector) for total, vector in zip(parts, part, strict=True)]


@unrolled
def total_of(parts: list[Value]) -> list[Value]:
    return [total.convert("fptrunc", F32) if total.is_float else total for total in parts]
