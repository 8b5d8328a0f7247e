// y = x, or y = x FUNCTION other, with any strides: arithmetic, conversion, slicing, transposing and joining.
// The innermost axis has LENGTH elements, which are neighbours unless one value REPEATS. For each of the others, from
// the inside out, `axes` holds its size and the strides of x, other and y. The last is the batch.

INLINE float4 combine(int function, float4 a, float4 b) {
    switch (function) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return times(a, b);
    case DIV: return a / b;
    case MAX: return larger(a, b);
    case MIN: return smaller(a, b);
    case PRELU: return select(times(a, b), a, a > 0);
    default: return NAN;  // never reached: operators.py declines any other
    }
}

kernel void elementwise(Source x, Source other, global const int4 *restrict axes, Source residual, Target y,
                        const Layer layer) {
    uint index = get_global_id(0);
    if (index >= ITEMS) return;
    const int first = 4 * take(&index, (LENGTH + 3) / 4), lanes = LENGTH - first;
    int4 at = (int4)(0, X_FIRST + (X_REPEATS ? 0 : first), OTHER_REPEATS ? 0 : first, Y_FIRST + first);
    LOOP(axis, RANK - 1) at += take(&index, axes[axis].x) * axes[axis];
    at += (int)index * axes[RANK - 1];

    float4 result = load_or_repeat(TENSOR(x, X), at.y, lanes, X_REPEATS);
    if (FUNCTION != NONE)
        result = combine(FUNCTION, result, load_or_repeat(TENSOR(other, OTHER), at.z, lanes, OTHER_REPEATS));
    store_result(layer, y, at.w, lanes, result, read_residual(layer, residual, at.w, lanes));
}
