// What a kernel does to a result before it stores it: after(before(result) + residual), rounding at each edge.

INLINE float4 activate(int function, float4 x, float a, float b) {
    switch (function) {
    case CLIP: return smaller(larger(x, a), b);
    case LEAKY_RELU: return select(times(x, a), x, x > 0);
#if CURVES  // the smooth functions are slow to build, so they are left out where nothing needs them
    case ABS: return fabs(x);
    case ELU: return select(a * expm1(x), x, x > 0);
    case ERF: return erf(x);
    case EXP: return exp(x);
    case GELU: return x * (1 + erf(x / M_SQRT2_F)) / 2;
    case GELU_TANH: return x / (1 + exp(-1.59576912f * x * (1 + 0.044715f * x * x)));  // 2 sqrt(2 / pi)
    case HARD_SWISH: return x * smaller(larger(x + 3, 0), 6) / 6;
    case LINEAR: return times(x, a) + b;
    case LOG: return log(x);
    case POWER: return pow(x, (float4)a);
    case SIGMOID: return 1 / (1 + exp(-x));
    case SOFTPLUS: return larger(x, 0) + log1p(exp(-fabs(x)));
    case SQRT: return sqrt(x);
    case SQUARE: return times(x, x);
    case SWISH: return x / (1 + exp(-a * x));
    case TANH: return tanh(x);
#endif
    default: return NAN;  // never reached: operators.py declines any other
    }
}

#define ACTIVATED(NAME, x) \
    (NAME##_FUNCTION == NONE ? x : activate(NAME##_FUNCTION, rounded(x, NUMBER(NAME)), NAME##_A, NAME##_B))

// Apart from `store_result`, so that a kernel can start many of these loads before it waits for the first.
INLINE Bits read_residual(Layer layer, Source residual, int at, int lanes) {
    return ADDS ? read_bits(TENSOR(residual, RESIDUAL), at, lanes) : 0;
}

INLINE void store_result(Layer layer, Target y, int at, int lanes, float4 result, Bits residual) {
    result = ACTIVATED(BEFORE, result);
    const Number added = NUMBER(RESIDUAL);
    if (ADDS) result = rounded(result, NUMBER(SUMMAND)) + real_of(decode_steps(residual, added), added);
    store(TENSOR(y, Y), at, lanes, ACTIVATED(AFTER, result));
}
