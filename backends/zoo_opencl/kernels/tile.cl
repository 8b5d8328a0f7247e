// How gemm.cl's tiles lie in local memory, and how they are multiplied.
//
// A work item holds ROWS x QUADS quads of sums, and a team of DOWN x ACROSS items shares a tile. Depth is counted in
// 32-bit words, and moves in units of four. Pitches are padded, to spread neighbours over the memory banks.

#define TEAM (DOWN * ACROSS)
#define TILE_ROWS (DOWN * ROWS / REPEATS)  // the matrix unit needs 16, so a shorter tile is fed to it several times
#define TILE_QUADS (ACROSS * QUADS)
#define UNITS (DEPTH / 4)
#define PIECES (UNITS * UNIT_PIECES)  // in which a row of the left tile is gathered
#define RIGHT_PITCH (TILE_QUADS + 2 * MATRIX_UNIT)
#define BAND (MATRIX_UNIT ? 4 : ACROSS < 8 ? ACROSS : 8)  // neighbouring items side by side, which share what they read

#if FLIPPED
// The left tile is transposed, so that one read gives four rows. That frees registers, and costs more to write.
#define LEFT_PITCH (TILE_ROWS / 4 + 1)
#define LEFT_SIZE (DEPTH * LEFT_PITCH)
#define ROW_OF(i, down) (((i) / 4 * DOWN + (down)) * 4 + (i) % 4)

INLINE void put_left(local uint4 *left, int row, int unit, uint4 words) {
    local uint *to = (local uint *)(left + 4 * unit * LEFT_PITCH) + row;
    to[0] = words.x, to[4 * LEFT_PITCH] = words.y, to[8 * LEFT_PITCH] = words.z, to[12 * LEFT_PITCH] = words.w;
}
#else
#define LEFT_PITCH (UNITS + 1)
#define LEFT_SIZE (TILE_ROWS * LEFT_PITCH)
#define ROW_OF(i, down) ((i) * DOWN + (down))

INLINE void put_left(local uint4 *left, int row, int piece, uint4 words) {
    left += row * LEFT_PITCH;
    if (UNIT_PIECES == 1) left[piece] = words;
    if (UNIT_PIECES == 2) ((local uint2 *)left)[piece] = words.xy;
    if (UNIT_PIECES == 4) ((local uint *)left)[piece] = words.x;
}
#endif

#if !MATRIX_UNIT
// A word is one float.
INLINE Bits read_unit(Layer layer, Tensor x, int at, int lanes) { return read_bits(x, at, lanes); }
INLINE uint4 words_of(Tensor t, Bits bits) { return as_uint4(steps_of(t, bits)); }
INLINE Total run_total(Layer layer, float4 sums) { return total_of(layer, sums); }

INLINE void multiply(Layer layer, local const uint4 *left, local const uint4 *right, int down, int across,
                     float4 sums[ROWS][QUADS]) {
    float4 a[ROWS], b[QUADS];  // each a[i].x is row i's value at this depth
    LOOP(k, DEPTH) {
        LOOP(j, QUADS) b[j] = as_float4(right[k * RIGHT_PITCH + j * ACROSS + across]);
        LOOP(i, ROWS) {
            if (FLIPPED) a[i] = i % 4 ? a[i - 1].yzwx : as_float4(left[k * LEFT_PITCH + i / 4 * DOWN + down]);
            else a[i] = k % 4 ? a[i].yzwx : as_float4(left[ROW_OF(i, down) * LEFT_PITCH + k / 4]);
            LOOP(j, QUADS) sums[i][j] = multiply_add(a[i].x, b[j], sums[i][j]);
        }
    }
}
#else
// A word is two or four numbers as they are stored, and for u8 the sums are the bits of an int32.
INLINE Bits read_unit(Layer layer, Tensor x, int at, int lanes) {
    return ((global const uint4 *)x.bytes)[(uint)in_memory(x, at) / UNIT];
}

INLINE uint4 words_of(Tensor t, Bits bits) { return bits; }
INLINE Total run_total(Layer layer, float4 sums) { return as_uint4(sums); }

INLINE void multiply(Layer layer, local const uint4 *left, local const uint4 *right, int down, int across,
                     float4 sums[ROWS][QUADS]) {
    local const uint *a = (local const uint *)left + across % 4;
    local const uint2 *b = (local const uint2 *)(right + across % 4 * RIGHT_PITCH + across / 4 * 4) + down % 8;
    LOOP(k, DEPTH / 8) {
        uint4 columns[QUADS];
        LOOP(j, QUADS) {
            local const uint2 *pair = b + 2 * (8 * k * RIGHT_PITCH + j * ACROSS);
            columns[j] = (uint4)(pair[0], pair[8 * RIGHT_PITCH]);
        }
        LOOP(i, ROWS / 2) {
            local const uint *upper = a + (uint)ROW_OF(2 * i, down) % TILE_ROWS * 4 * LEFT_PITCH + 8 * k;
            local const uint *lower = a + (uint)ROW_OF(2 * i + 1, down) % TILE_ROWS * 4 * LEFT_PITCH + 8 * k;
            const uint4 rows = (uint4)(upper[0], lower[0], upper[4], lower[4]);
            LOOP(j, QUADS) multiply_fragments(layer, rows, columns[j], &sums[2 * i][j], &sums[2 * i + 1][j]);
        }
    }
}
#endif
