// All of the inline assembly, for NVIDIA cards from Ampere on. Elsewhere, numbers.cl and tile.cl do without it.

#if PTX
#define INSTRUCTION(name, code) \
    INLINE float name##_lane(float a, float b) { \
        float c; \
        __asm__(code " %0, %1, %2;" : "=f"(c) : "f"(a), "f"(b)); \
        return c; \
    } \
    INLINE float4 name(float4 a, float4 b) { \
        return (float4)(name##_lane(a.x, b.x), name##_lane(a.y, b.y), name##_lane(a.z, b.z), name##_lane(a.w, b.w)); \
    }
INSTRUCTION(times, "mul.rn.f32")
INSTRUCTION(larger, "max.NaN.f32")
INSTRUCTION(smaller, "min.NaN.f32")

INLINE float4 multiply_add(float4 a, float4 b, float4 c) { return fma(a, b, c); }

INLINE float4 widen(uint2 halves) {
    float a, b, c, d;
    __asm__("{.reg .b16 a, b, c, d; mov.b32 {a, b}, %4; mov.b32 {c, d}, %5;"
        "cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; cvt.f32.f16 %2, c; cvt.f32.f16 %3, d;}"
        : "=f"(a), "=f"(b), "=f"(c), "=f"(d) : "r"(halves.x), "r"(halves.y));
    return (float4)(a, b, c, d);
}

INLINE uint two_bfloats(float low, float high) {
    uint pair;
    __asm__("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}

// An overflow becomes NaN, in half the instructions that testing each float would take. Where rounding gives infinity,
// the value cut toward zero is ORed in: that is 65504 if it was finite, and the two together are the bits of a NaN.
INLINE uint two_halves(float low, float high) {
    uint pair;
    __asm__("{.reg .b32 nearest, cut, size, infinite; mov.b32 infinite, 0x7C007C00;"
        "cvt.rn.f16x2.f32 nearest, %2, %1; cvt.rz.f16x2.f32 cut, %2, %1;"
        "abs.f16x2 size, nearest; set.eq.u32.f16x2 infinite, size, infinite;"
        "and.b32 cut, cut, infinite; or.b32 %0, nearest, cut;}"
        : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}

INLINE uint2 to_halves(float4 v) { return (uint2)(two_halves(v.x, v.y), two_halves(v.z, v.w)); }
INLINE uint2 to_bfloats(float4 v) { return (uint2)(two_bfloats(v.x, v.y), two_bfloats(v.z, v.w)); }

#if MATRIX_UNIT
// 32 neighbouring items multiply 16 rows by 8 columns, 8 words deep. Each gets two columns of two rows.
#define MMA(code, constraint, type, lane0, lane1, b) { \
    type c0 = as_##type(upper->lane0), c1 = as_##type(upper->lane1); \
    type c2 = as_##type(lower->lane0), c3 = as_##type(lower->lane1); \
    __asm__ volatile("mma.sync.aligned." code " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : constraint(c0), constraint(c1), constraint(c2), constraint(c3) \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y)); \
    upper->lane0 = as_float(c0), upper->lane1 = as_float(c1); \
    lower->lane0 = as_float(c2), lower->lane1 = as_float(c3); \
}
#define MMA_QUAD(code, constraint, type) \
    { MMA(code, constraint, type, x, z, b.xz) MMA(code, constraint, type, y, w, b.yw) }

INLINE void multiply_fragments(Layer layer, uint4 a, uint4 b, float4 *upper, float4 *lower) {
    if (SUM_TYPE == F16) MMA_QUAD("m16n8k16.row.col.f32.f16.f16.f32", "+f", float)
    if (SUM_TYPE == BF16) MMA_QUAD("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", float)
    if (SUM_TYPE == U8) MMA_QUAD("m16n8k32.row.col.s32.u8.s8.s32", "+r", int)
}
#endif
#endif
