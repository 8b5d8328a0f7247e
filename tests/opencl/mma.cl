// NVIDIA's mma.sync in plain OpenCL C, with the layouts of the PTX ISA's "Matrix Fragments for mma.m16n8k16" and
// "m16n8k32". Counted in 32-bit words the two are alike. Items show each other their registers in local memory.

#define A_REGISTERS 4
#define ITEM_REGISTERS 6

INLINE float2 two_floats(uint word, int type) {
    return type == F16 ? vload_half2(0, (const half *)&word) : as_float2((uint2)(word << 16, word & 0xFFFF0000));
}

// The bits of `c`, plus one row of A times one column of B.
INLINE uint add_product(local const uint *warp, int type, int row, int column, uint c) {
    for (int word = 0; word < 8; word++) {
        const uint a = warp[(row % 8 * 4 + word % 4) * ITEM_REGISTERS + row / 8 + word / 4 * 2];
        const uint b = warp[(column * 4 + word % 4) * ITEM_REGISTERS + A_REGISTERS + word / 4];
        const int4 bytes = convert_int4(as_uchar4(a)) * convert_int4(as_char4(b));
        if (type == U8) c += bytes.x + bytes.y + bytes.z + bytes.w;
        else c = as_uint(as_float(c) + dot(two_floats(a, type), two_floats(b, type)));
    }
    return c;
}

INLINE uint4 mma(local uint *registers, int type, uint4 c, uint4 a, uint2 b) {
    const int item = get_local_id(0), row = item % 32 / 4, column = item % 4 * 2;
    local const uint *warp = registers + item / 32 * 32 * ITEM_REGISTERS;
    vstore4(a, 0, registers + item * ITEM_REGISTERS);
    vstore2(b, 0, registers + item * ITEM_REGISTERS + A_REGISTERS);
    barrier(CLK_LOCAL_MEM_FENCE);
    c.x = add_product(warp, type, row, column, c.x);
    c.y = add_product(warp, type, row, column + 1, c.y);
    c.z = add_product(warp, type, row + 8, column, c.z);
    c.w = add_product(warp, type, row + 8, column + 1, c.w);
    barrier(CLK_LOCAL_MEM_FENCE);
    return c;
}

#define EMULATED_MMA(type, c0, c1, c2, c3, a0, a1, a2, a3, b0, b1) { \
    const uint4 c = (uint4)(as_uint(c0), as_uint(c1), as_uint(c2), as_uint(c3)); \
    const uint4 d = mma(registers, SUM_TYPE, c, (uint4)(a0, a1, a2, a3), (uint2)(b0, b1)); \
    c0 = as_##type(d.x), c1 = as_##type(d.y), c2 = as_##type(d.z), c3 = as_##type(d.w); \
}
