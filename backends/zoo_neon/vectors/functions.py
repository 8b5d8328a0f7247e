"""Each unary and binary function on float32 vectors."""

import math
from collections.abc import Callable, Sequence
from itertools import repeat

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.vectors.numbers import ROUNDER, ROUNDER_BITS, narrow, widen
from zoo_neon.vectors.simd import at_least, at_most, clamp, constant, fma, in_registers, is_nan, joined, lanewise, where
from zoo_neon.vectors.values import F32, I8, I16, I32, Value, call

LOG2_E = 1 / math.log(2)
_ROOT_HALF_BITS = 0x3F3504F3
_LN2_HIGH = 355 / 512  # few enough bits that whole multiples of it are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_HAS_SCALEF = cpu.VECTORS is cpu.AVX512 and cpu.has("avx512dq")
_ROUND_DOWN, _CURRENT_ROUNDING = 9, 4  # AVX-512's immediates
# Minimax fits, lowest power first.
_EXP2_FROM_ZERO = (1, 0.693151295, 0.240164444, 0.0557999387, 0.00901699625, 0.001867146)  # on [0, 1], to 9e-8
_EXP2_AROUND_ZERO = (1, 0.693147004, 0.240222424, 0.0555073358, 0.00967151765, 0.00132647424)  # on [-1/2, 1/2]
# log2 of the normal distribution's tail beyond t. The tail, and t times it, come out within 2e-7.
_LOG2_TAIL = (-1, -1.15112185, -0.459041506, -0.053027682, 0.0078235222, -0.000689349719, 2.38629473e-05)
_END_OF_TAIL = 14.0  # where it underflows


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _avx512(name: str, x: Value, operand: Value) -> Value:
    """An instruction on every lane. Vectors of each width must use it, or results would depend on the width."""
    if x.lanes > cpu.LANES:
        operands = in_registers(operand) if operand.lanes else repeat(operand)
        return joined([_avx512(name, *pair) for pair in zip(in_registers(x), operands, strict=False)])
    options = [constant(I16, -1), constant(I32, _CURRENT_ROUNDING)] if x.lanes == 16 else [constant(I8, -1)]
    return call(f"llvm.x86.avx512.mask.{name}.ps.{32 * x.lanes}", x.type, x, operand, x, *options)


def exp2(x: Value) -> Value:
    """Quicker than `exp`, for where a result below 2^-126 may be 0 and one above 2^127 infinite."""
    if _HAS_SCALEF:  # which multiplies by 2^floor(x)
        fraction = _avx512("reduce", x, constant(I32, _ROUND_DOWN))
        return _avx512("scalef", polynomial(fraction, _EXP2_FROM_ZERO), x)
    x = clamp(x, -127.0, 128.0)
    exponent = x + (ROUNDER + 127)  # biased, in the low bits
    return polynomial(x - (exponent - (ROUNDER + 127)), _EXP2_AROUND_ZERO) * (exponent.view(I32) << 23).view(F32)


def _logistic(numerator: Value, exponent: Value) -> Value:
    """numerator / (1 + 2^exponent)."""
    return numerator / (exp2(exponent) + 1.0)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """(n, m) such that e^x = 2^n * (1 + m)."""
    x = clamp(x, -104.0, 89.0)
    n = fma(x, LOG2_E, ROUNDER) - ROUNDER
    rest = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    series = polynomial(rest, [1 / math.factorial(power) for power in range(1, 7)])
    return n, rest * series


def _times_power_of_two(x: Value, n: Value) -> Value:
    """Overflows and underflows where the true product does."""
    if _HAS_SCALEF:
        return _avx512("scalef", x, n)
    n = (n + ROUNDER).view(I32) - ROUNDER_BITS
    half = n >> 1
    return x * ((half + 127) << 23).view(F32) * ((n - half + 127) << 23).view(F32)


def exp(x: Value) -> Value:
    n, m = _exp_parts(x)
    return _times_power_of_two(m + 1.0, n)


def expm1(x: Value) -> Value:
    n, m = _exp_parts(x)
    return where(n.equals(0.0), m, _times_power_of_two(m + 1.0, n) - 1.0)


def _twice_atanh(s: Value) -> Value:
    """log((1 + s) / (1 - s)), for s up to a third."""
    return s * polynomial(s * s, [2 / power for power in range(1, 15, 2)])


def log(x: Value) -> Value:
    n = (x.view(I32) - _ROOT_HALF_BITS) >> 23  # x / 2^n is from the root of a half to the root of two
    fraction = (x.view(I32) - (n << 23)).view(F32)
    finite = fma(n.convert("sitofp", F32), math.log(2), _twice_atanh((fraction - 1.0) / (fraction + 1.0)))
    return where(x > 0.0, where(x < math.inf, finite, x), where(x.equals(0.0), -math.inf, x.like(math.nan)))


def softplus(x: Value) -> Value:
    small = exp(0.0 - lanewise("fabs", x))
    return at_least(x, 0.0) + _twice_atanh(small / (small + 2.0))


def tanh(x: Value) -> Value:
    m = expm1(lanewise("fabs", x) * -2.0)
    return lanewise("copysign", m / (m + 2.0), x)


def erf(x: Value) -> Value:
    """The Taylor series near zero, and Abramowitz and Stegun's 7.1.26 elsewhere."""
    size = lanewise("fabs", x)
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)]
    t = 1.0 / fma(size, 0.3275911, 1.0)
    tail = t * polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * exp(0.0 - x * x)
    return where(size < 0.5, x * polynomial(x * x, series), lanewise("copysign", 1.0 - tail, x))


def gelu(x: Value) -> Value:
    """x times the normal distribution's share below x, from a fit that needs neither a division nor erf's two cases."""
    tail = exp2(polynomial(at_most(lanewise("fabs", x), _END_OF_TAIL), _LOG2_TAIL))
    return x * where(x > 0.0, 1.0 - tail, tail)


def gelu_tanh(x: Value) -> Value:
    """x * (1 + tanh(u)) / 2, which is x * sigmoid(2u)."""
    slope = -2 * math.sqrt(2 / math.pi) * LOG2_E
    return _logistic(x, x * fma(x * x, 0.044715 * slope, slope))


def power(x: Value, exponent: Value, negative_sign: Value) -> Value:
    """`negative_sign` is (-1) ** exponent: 1, -1 or NaN."""
    size = exp(log(lanewise("fabs", x)) * exponent)
    signed = where(x.equals(-math.inf) & is_nan(negative_sign), size, size * negative_sign)
    return where(exponent.equals(0.0), 1.0, where(x < 0.0, signed, size))


UNARY: dict[str, Callable[[Value, Value, Value], Value]] = {
    "abs": lambda x, a, b: lanewise("fabs", x),
    "clip": clamp,
    "elu": lambda x, a, b: where(x > 0.0, x, a * expm1(x)),
    "erf": lambda x, a, b: erf(x),
    "exp": lambda x, a, b: exp(x),
    "gelu": lambda x, a, b: gelu(x),
    "gelu_tanh": lambda x, a, b: gelu_tanh(x),
    "hard_swish": lambda x, a, b: x * clamp(x + 3.0, 0.0, 6.0) * (1 / 6),
    "leaky_relu": lambda x, a, b: where(x > 0.0, x, a * x),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: log(x),
    "power": power,
    "round_to_bf16": lambda x, a, b: widen(narrow(x, DType.BF16), DType.BF16),
    "round_to_f16": lambda x, a, b: widen(narrow(x, DType.F16), DType.F16),
    "sigmoid": lambda x, a, b: _logistic(x.like(1.0), x * -LOG2_E),
    "softplus": lambda x, a, b: softplus(x),
    "sqrt": lambda x, a, b: lanewise("sqrt", x),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: _logistic(x, x * (a * -LOG2_E)),
    "tanh": lambda x, a, b: tanh(x),
}
BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "max": lambda x, y: where(is_nan(y), y, at_least(x, y)),
    "min": lambda x, y: where(is_nan(y), y, at_most(x, y)),
    "prelu": lambda x, slope: where(x > 0.0, x, x * slope),
}
