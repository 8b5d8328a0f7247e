// Reads and writes every number type, four neighbouring values (a quad) at a time. Arithmetic is always in float.

#if !PTX  // ptx.cl has its own of these
INLINE float4 times(float4 a, float4 b) { return a * b; }
INLINE float4 larger(float4 a, float4 b) { return select(b, a, (a > b) | (a != a)); }  // fmax would drop a NaN
INLINE float4 smaller(float4 a, float4 b) { return select(b, a, (a < b) | (a != a)); }
INLINE float4 multiply_add(float4 a, float4 b, float4 c) { return FUSED ? fma(a, b, c) : a * b + c; }
INLINE float4 widen(uint2 halves) { return vload_half4(0, (const half *)&halves); }

// A finite value too large for f16 becomes NaN. An infinity could end as a finite wrong answer, as in 1 / x.
INLINE uint2 to_halves(float4 v) {
    uint2 halves;
    v = select(v, (float4)NAN, (fabs(v) >= 65520) & (fabs(v) != INFINITY));
    vstore_half4_rte(v, 0, (half *)&halves);
    return halves;
}

INLINE uint2 to_bfloats(float4 v) {
    const uint4 bits = select((as_uint4(v) + 0x7FFF + (as_uint4(v) >> 16 & 1)) >> 16, (uint4)0x7FC0, v != v);
    return bits.even | bits.odd << 16;
}
#endif

// real = scale * steps, where a u8's steps are its byte less `offset`, and a float's are its value.
typedef struct { int type, offset; float scale, inverse; } Number;
#define NUMBER(NAME) ((Number){NAME##_TYPE, NAME##_OFFSET, NAME##_SCALE, NAME##_INVERSE})

// A tensor that lies among another's channels starts `skip` values in, and has a `gap` after each row. Kernels count as
// if it had none. `magic` and `shift` divide by its row's length, which is a multiple of 4: no quad lies across a gap.
typedef struct { int nested, skip, gap; uint magic, shift; } Nesting;
#define NESTING(NAME) ((Nesting){NAME##_NESTED, NAME##_SKIP, NAME##_GAP, NAME##_MAGIC, NAME##_SHIFT})

// `stored` is F32 where a conversion to or from `number` is fused. `aligned` promises whole, aligned quads.
typedef struct { global uchar *bytes; int stored, aligned; Number number; Nesting nesting; } Tensor;
#define TENSOR(buffer, NAME) \
    ((Tensor){(global uchar *)(buffer + NAME##_START), NAME##_STORED, NAME##_ALIGNED, NUMBER(NAME), NESTING(NAME)})
typedef global const uint4 *restrict Source;
typedef global uint4 *restrict Target;

INLINE int in_memory(Tensor t, int at) {
    const Nesting n = t.nesting;
    return n.nested ? at + n.skip + (int)(mul_hi((uint)at, n.magic) >> n.shift) * n.gap : at;
}

// Adding this to a small float leaves it rounded to the nearest whole number, in the low bits.
#define ROUNDER 12582912.0f

// A quad's bytes as they lie in memory. Holding these rather than values lets a load overlap other work.
typedef uint4 Bits;

INLINE Bits zeros(Tensor t) { return t.stored == U8 ? 0x01010101u * t.number.offset : 0u; }

// Lanes from `lanes` on are real zeros.
INLINE Bits read_bits(Tensor t, int at, int lanes) {
    at = in_memory(t, at);
#define LANES(p, zero) (uint4)(p[0], lanes > 1 ? p[1] : zero, lanes > 2 ? p[2] : zero, lanes > 3 ? p[3] : zero)
    if (t.stored == F32) {
        global const uint *p = (global const uint *)t.bytes + at;
        return t.aligned ? *(global const uint4 *)p : LANES(p, 0);
    }
    if (t.stored == U8) {
        global const uchar *p = t.bytes + at;
        if (t.aligned) return (Bits)(*(global const uint *)p, 0, 0, 0);
        const uint4 each = LANES(p, t.number.offset);
        return (Bits)(each.x | each.y << 8 | each.z << 16 | each.w << 24, 0, 0, 0);
    }
    global const ushort *p = (global const ushort *)t.bytes + at;
    if (t.aligned) return (Bits)(*(global const uint2 *)p, 0, 0);
    const uint4 each = LANES(p, 0);
    return (Bits)(each.even | each.odd << 16, 0, 0);
}

INLINE void write_bits(Tensor t, int at, int lanes, Bits bits) {
    at = in_memory(t, at);
#define WRITE(p, each) { \
    const uint4 v = each; \
    p[0] = v.x; \
    if (lanes > 1) p[1] = v.y; \
    if (lanes > 2) p[2] = v.z; \
    if (lanes > 3) p[3] = v.w; \
}
    if (t.stored == F32) {
        global uint *p = (global uint *)t.bytes + at;
        if (t.aligned) *(global uint4 *)p = bits;
        else WRITE(p, bits)
    } else if (t.stored == U8) {
        global uchar *p = t.bytes + at;
        if (t.aligned) *(global uint *)p = bits.x;
        else WRITE(p, bits.xxxx >> (uint4)(0, 8, 16, 24))
    } else {
        global ushort *p = (global ushort *)t.bytes + at;
        if (t.aligned) *(global uint2 *)p = bits.xy;
        else WRITE(p, bits.xxyy >> (uint4)(0, 16, 0, 16))
    }
}

// ROUNDER plus the steps nearest to `real`. They saturate, and NaN gives the least.
INLINE float4 quantize(float4 real, Number n) {
    return fmin(fmax(times(real, n.inverse), (float)-n.offset), (float)(255 - n.offset)) + ROUNDER;
}

INLINE Bits encode(float4 real, Number n) {
    if (n.type == F16) return (Bits)(to_halves(real), 0, 0);
    if (n.type == BF16) return (Bits)(to_bfloats(real), 0, 0);
    if (n.type == F32) return as_uint4(real);
    const uint4 q = as_uint4(quantize(real, n)) + (n.offset - as_uint(ROUNDER));
    return (Bits)(q.x + (q.y << 8) + (q.z << 16) + (q.w << 24), 0, 0, 0);
}

INLINE float4 decode_steps(Bits bits, Number n) {
    if (n.type == F16) return widen(bits.xy);
    if (n.type == BF16) return as_float4((uint4)(bits.x << 16, bits.x & 0xFFFF0000, bits.y << 16, bits.y & 0xFFFF0000));
    if (n.type == F32) return as_float4(bits);
    return as_float4((bits.xxxx >> (uint4)(0, 8, 16, 24) & 255) | as_uint(ROUNDER)) - (ROUNDER + n.offset);
}

INLINE float4 nearest_steps(float4 real, Number n) {
    return n.type == U8 ? quantize(real, n) - ROUNDER : decode_steps(encode(real, n), n);
}

INLINE float4 real_of(float4 steps, Number n) { return n.type == U8 ? times(steps, n.scale) : steps; }

// What `real` would be after a trip through memory.
INLINE float4 rounded(float4 real, Number n) { return real_of(nearest_steps(real, n), n); }

INLINE float4 steps_of(Tensor t, Bits bits) {
    return t.stored == F32 ? nearest_steps(as_float4(bits), t.number) : decode_steps(bits, t.number);
}

INLINE float4 load_steps(Tensor t, int at, int lanes) { return steps_of(t, read_bits(t, at, lanes)); }
INLINE float4 load(Tensor t, int at, int lanes) { return real_of(load_steps(t, at, lanes), t.number); }

INLINE float4 load_or_repeat(Tensor t, int at, int lanes, bool repeats) {
    return repeats ? load(t, at, 1).xxxx : load(t, at, lanes);
}

INLINE void store(Tensor t, int at, int lanes, float4 real) {
    write_bits(t, at, lanes, t.stored == F32 ? as_uint4(rounded(real, t.number)) : encode(real, t.number));
}
