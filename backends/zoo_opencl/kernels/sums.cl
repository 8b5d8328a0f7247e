// A convolution's sums. Products are added in float, even those of integers, which stay exact for 256 terms. Runs of
// them then go into a total, which is an int32 for u8.

typedef uint4 Total;

INLINE Total total_of(Layer layer, float4 run) { return SUM_TYPE == U8 ? as_uint4(convert_int4(run)) : as_uint4(run); }

INLINE Total plus(Layer layer, Total a, Total b) {
    return SUM_TYPE == U8 ? a + b : as_uint4(as_float4(a) + as_float4(b));
}

// The constants of four output channels, from a table that follows the weights. Floats have only a bias.
typedef struct { Total bias; int4 multiplier, shift; } Channels;

INLINE Channels read_channels(Layer layer, Source table, int quad) {
    if (SUM_TYPE != U8) return (Channels){table[quad], (int4)0, (int4)0};
    return (Channels){table[3 * quad], as_int4(table[3 * quad + 1]), as_int4(table[3 * quad + 2])};
}

// As zoo.graph.requantize, in steps.
INLINE float requantize(Layer layer, int sum, int multiplier, int shift, int offset) {
    if (AMPLIFIES && shift < 0) {
        sum = clamp(sum, -512, 512) * (1 << -shift);  // anything larger saturates too
        shift = 0;
    }
    const int high = ((long)sum * multiplier + (1 << 30)) >> 31, size = (abs(high) + (1u << shift >> 1)) >> shift;
    return as_float(as_int(ROUNDER) + clamp(high < 0 ? -size : size, -offset, 255 - offset)) - ROUNDER;
}

INLINE float4 result_of(Layer layer, Total total, Channels channels, Number n) {
    total = plus(layer, total, channels.bias);
    if (SUM_TYPE != U8) return as_float4(total);
#define LANE(i) requantize(layer, as_int(total.i), channels.multiplier.i, channels.shift.i, n.offset)
    return real_of((float4)(LANE(x), LANE(y), LANE(z), LANE(w)), n);
}
