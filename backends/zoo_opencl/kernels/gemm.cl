// Convolution as a matrix product: rows are output pixels, columns are a group's output channels, and the depth runs
// over taps and input channels. The left matrix is never built; tiles of it are gathered into local memory.
//
// A work item holds ROWS x QUADS quads of sums, and DOWN x ACROSS items share a tile. Where that leaves the device
// idle, SLICES such teams each take a stretch of the depth. One team alone starts a new run at the same places, so a
// result has the same bits whatever the tile or the batch.
//
// Depth is counted in 32-bit words, and moves in units of four. A word is one float, except for the MATRIX_UNIT, which
// takes numbers as they are stored.

#define TEAM (DOWN * ACROSS)
#define TILE_ROWS (DOWN * ROWS)
#define TILE_QUADS (ACROSS * QUADS)
#define UNITS (DEPTH / 4)
#define LEFT_PITCH (UNITS + 1)  // padded, like the next, to spread neighbouring rows over the memory banks
#define RIGHT_PITCH (TILE_QUADS + 2 * MATRIX_UNIT)
#define STAGE (TILE_ROWS * LEFT_PITCH + DEPTH * RIGHT_PITCH)
#define PARTIALS (SLICES > 1 ? TILE_ROWS * TILE_QUADS : 0)
#define SHARE(count) (((count) + TEAM - 1) / TEAM)
#define LEFT_SHARE SHARE(TILE_ROWS * UNITS)
#define RIGHT_SHARE SHARE(DEPTH * TILE_QUADS)
#define HAS_SHARE(index, count) ((count) % TEAM == 0 || (index) < (count))

#if MATRIX_UNIT
// 32 neighbouring items multiply 16 rows by 8 columns, 8 words deep. Each gets two columns of two rows.
#define MMA(code, constraint, type, lane0, lane1, b) { \
    type c0 = as_##type(upper->lane0), c1 = as_##type(upper->lane1), c2 = as_##type(lower->lane0), c3 = as_##type(lower->lane1); \
    asm("mma.sync.aligned." code " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : constraint(c0), constraint(c1), constraint(c2), constraint(c3) \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y)); \
    upper->lane0 = as_float(c0), upper->lane1 = as_float(c1), lower->lane0 = as_float(c2), lower->lane1 = as_float(c3); }
#define MMA_QUAD(code, constraint, type) { MMA(code, constraint, type, x, z, b.xz) MMA(code, constraint, type, y, w, b.yw) }

INLINE void multiply_fragments(Layer layer, uint4 a, uint4 b, float4 *upper, float4 *lower) {
    if (SUM_TYPE == F16) MMA_QUAD("m16n8k16.row.col.f32.f16.f16.f32", "+f", float)
    if (SUM_TYPE == BF16) MMA_QUAD("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", float)
    if (SUM_TYPE == U8) MMA_QUAD("m16n8k32.row.col.s32.u8.s8.s32", "+r", int)
}

INLINE void multiply(Layer layer, local const uint4 *left, local const uint4 *right, int down, int across,
                     float4 sums[ROWS][QUADS]) {
    local const uint *a = (local const uint *)(left + down * LEFT_PITCH) + across % 4;
    local const uint2 *b = (local const uint2 *)(right + across % 4 * RIGHT_PITCH + across / 4 * 4) + down % 8;
    LOOP(k, DEPTH / 8) {
        uint4 columns[QUADS];
        LOOP(j, QUADS) columns[j] = (uint4)(b[2 * (8 * k * RIGHT_PITCH + j * ACROSS)], b[2 * ((8 * k + 4) * RIGHT_PITCH + j * ACROSS)]);
        LOOP(i, ROWS / 2) {
            local const uint *upper = a + 8 * i * DOWN * LEFT_PITCH + 8 * k, *lower = upper + 4 * DOWN * LEFT_PITCH;
            const uint4 rows = (uint4)(upper[0], lower[0], upper[4], lower[4]);
            LOOP(j, QUADS) multiply_fragments(layer, rows, columns[j], &sums[2 * i][j], &sums[2 * i + 1][j]);
        }
    }
}

#define STAGED(tensor, bits) (bits)
#define TOTAL(run) as_uint4(run)
#define READ_LEFT(at, lanes) (*(global const uint4 *)(x.bytes + (size_t)(at) * (16 / UNIT)))
#else
INLINE void multiply(Layer layer, local const uint4 *left, local const uint4 *right, int down, int across,
                     float4 sums[ROWS][QUADS]) {
#if FLIP
    LOOP(k, DEPTH) {
        float4 b[QUADS];
        LOOP(j, QUADS) b[j] = as_float4(right[k * RIGHT_PITCH + j * ACROSS + across]);
        LOOP(i, ROWS / 4) {
            const float4 a = as_float4(left[k * (TILE_ROWS / 4 + 1) + i * DOWN + down]);
            LOOP(j, QUADS) sums[4 * i][j] = multiply_add(a.x, b[j], sums[4 * i][j]);
            LOOP(j, QUADS) sums[4 * i + 1][j] = multiply_add(a.y, b[j], sums[4 * i + 1][j]);
            LOOP(j, QUADS) sums[4 * i + 2][j] = multiply_add(a.z, b[j], sums[4 * i + 2][j]);
            LOOP(j, QUADS) sums[4 * i + 3][j] = multiply_add(a.w, b[j], sums[4 * i + 3][j]);
        }
    }
#else
    LOOP(unit, UNITS) {
        float4 a[ROWS];
        LOOP(i, ROWS) a[i] = as_float4(left[(i * DOWN + down) * LEFT_PITCH + unit]);
        LOOP(k, 4) {
            float4 b[QUADS];
            LOOP(j, QUADS) b[j] = as_float4(right[(4 * unit + k) * RIGHT_PITCH + j * ACROSS + across]);
            LOOP(i, ROWS) {
                LOOP(j, QUADS) sums[i][j] = multiply_add(a[i].x, b[j], sums[i][j]);
                a[i] = a[i].yzwx;
            }
        }
    }
#endif
}

#define STAGED(tensor, bits) as_uint4(steps_of(tensor, bits))
#define TOTAL(run) total_of(layer, run)
#define READ_LEFT(at, lanes) read_bits(x, at, lanes)
#endif
#if FLIP
#define ROW_OF(i) ((i / 4 * DOWN + down) * 4 + i % 4)
#else
#define ROW_OF(i) (i * DOWN + down)
#endif

// An output pixel's window: its image's first input row, and its top left corner.
typedef struct { int image, top, left; } Window;

INLINE Window window_of(Layer layer, uint pixel) {
    if (POINTWISE) return (Window){0, 0, pixel};
    const int column = take(&pixel, OUT_WIDTH), row = take(&pixel, OUT_HEIGHT);
    if (TRANSPOSED) return (Window){pixel * HEIGHT, row + TOP, column + LEFT};
    return (Window){pixel * HEIGHT, row * STRIDE_Y - TOP, column * STRIDE_X - LEFT};
}

INLINE Bits gather(Layer layer, Tensor x, Window window, int group, uint unit) {
    bool inside = !PADDED_DEPTH || unit < TAP_UNITS * KERNEL_HEIGHT * KERNEL_WIDTH;
    const int channel = UNIT * (KERNEL_HEIGHT * KERNEL_WIDTH == 1 ? unit : take(&unit, TAP_UNITS));
    int pixel = window.left;
    if (!POINTWISE) {
        if (KERNEL_HEIGHT * KERNEL_WIDTH == 1) unit = 0;
        const int right = take(&unit, KERNEL_WIDTH) * DILATION_X, down = unit * DILATION_Y;
        uint row = window.top + (TRANSPOSED ? -down : down), column = window.left + (TRANSPOSED ? -right : right);
        if (TRANSPOSED) inside &= (int)(row | column) >= 0 && !take(&row, STRIDE_Y) && !take(&column, STRIDE_X);
        inside &= (row < HEIGHT) & (column < WIDTH);
        pixel = (window.image + row) * WIDTH + column;
    }
    Bits bits = zeros(x);
    if (inside) bits = READ_LEFT((pixel * GROUPS + group) * INPUTS + channel, INPUTS - channel);
    return bits;
}

kernel __attribute__((reqd_work_group_size(TEAM * SLICES, 1, 1)))
void gemm(Source input, Source weights, Source channels, Source residual, Target y, const Layer layer) {
    local uint4 shared[SLICES * (STAGES * STAGE > PARTIALS ? STAGES * STAGE : PARTIALS)];
    const Tensor x = TENSOR(input, X), w = TENSOR(weights, W);

    uint tile = get_group_id(0);
    const int quads = (OUTPUTS + 3) / 4;
    const int first_quad = take(&tile, (quads + TILE_QUADS - 1) / TILE_QUADS) * TILE_QUADS;
    const int first_row = take(&tile, (PIXELS + TILE_ROWS - 1) / TILE_ROWS) * TILE_ROWS, group = tile;
    const uint item = get_local_id(0) % TEAM, slice = SLICES > 1 ? get_local_id(0) / TEAM : 0;
    const int down = item / BAND % DOWN, across = item / (BAND * DOWN) * BAND + item % BAND;

    // Rows and columns past the edge repeat the last, and are dropped when they are stored.
    Window windows[LEFT_SHARE];
    LOOP(p, LEFT_SHARE) windows[p] = window_of(layer, min(first_row + (int)((item + p * TEAM) / UNITS), PIXELS - 1));

    // Each step's operands travel to registers while the step before is multiplied.
    Bits next_left[LEFT_SHARE], next_right[RIGHT_SHARE];
#define FETCH(step) \
    LOOP(p, LEFT_SHARE) next_left[p] = gather(layer, x, windows[p], group, (step) * UNITS + (item + p * TEAM) % UNITS); \
    LOOP(p, RIGHT_SHARE) { \
        const uint index = item + p * TEAM; \
        const int word = (group * SLICES * STEPS + (step)) * DEPTH + (HAS_SHARE(index, DEPTH * TILE_QUADS) ? index / TILE_QUADS : 0); \
        next_right[p] = read_bits(w, 4 * (word * quads + min(first_quad + (int)(index % TILE_QUADS), quads - 1)), 4); \
    }

    float4 sums[ROWS][QUADS];
    Total totals[ROWS][QUADS];
    LOOP(i, ROWS) LOOP(j, QUADS) sums[i][j] = 0, totals[i][j] = 0;
    FETCH(slice * STEPS)
    for (int step = 0, run_end = RUN_STEPS; step < STEPS; step++) {
        local uint4 *left = shared + (slice * STAGES + step % STAGES) * STAGE, *right = left + TILE_ROWS * LEFT_PITCH;
        LOOP(p, LEFT_SHARE) {
            const uint index = item + p * TEAM;
#if FLIP
            local uint *to = (local uint *)left + index % UNITS * 4 * (TILE_ROWS + 4) + index / UNITS;
            const uint4 v = STAGED(x, next_left[p]);
            if (HAS_SHARE(index, TILE_ROWS * UNITS)) to[0] = v.x, to[TILE_ROWS + 4] = v.y, to[2 * (TILE_ROWS + 4)] = v.z, to[3 * (TILE_ROWS + 4)] = v.w;
#else
            if (HAS_SHARE(index, TILE_ROWS * UNITS)) left[index / UNITS * LEFT_PITCH + index % UNITS] = STAGED(x, next_left[p]);
#endif
        }
        LOOP(p, RIGHT_SHARE) {
            const uint index = item + p * TEAM;
            if (HAS_SHARE(index, DEPTH * TILE_QUADS))
                right[index / TILE_QUADS * RIGHT_PITCH + index % TILE_QUADS] = STAGED(w, next_right[p]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (step + 1 < STEPS) {
            FETCH(slice * STEPS + step + 1)
        }
        multiply(layer, left, right, down, across, sums);
        if (MANY_RUNS && step + 1 == run_end) {
            LOOP(i, ROWS) LOOP(j, QUADS) totals[i][j] = plus(layer, totals[i][j], TOTAL(sums[i][j])), sums[i][j] = 0;
            run_end = min(run_end + RUN_STEPS, STEPS);
        }
        if (STAGES == 1) barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (!MANY_RUNS) LOOP(i, ROWS) LOOP(j, QUADS) totals[i][j] = TOTAL(sums[i][j]);

#define AT(row, quad) ((min(row, PIXELS - 1) * GROUPS + group) * OUTPUTS + 4 * (quad))
#if SLICES == 1
    LOOP(j, QUADS) {
        const int quad = first_quad + j * ACROSS + across, lanes = OUTPUTS - 4 * quad;
        if (quad >= quads) break;
        const Channels constants = read_channels(layer, channels, group * quads + quad);
        Bits added[ROWS];
        LOOP(i, ROWS) added[i] = read_residual(layer, residual, AT(first_row + ROW_OF(i), quad), lanes);
        LOOP(i, ROWS) {
            const int row = first_row + ROW_OF(i);
            if (row < PIXELS) finish(layer, y, AT(row, quad), lanes, result_of(layer, totals[i][j], constants), added[i]);
        }
    }
#else
    if (STAGES > 1) barrier(CLK_LOCAL_MEM_FENCE);
    LOOP(i, ROWS) LOOP(j, QUADS) shared[slice * PARTIALS + ROW_OF(i) * TILE_QUADS + j * ACROSS + across] = totals[i][j];
    barrier(CLK_LOCAL_MEM_FENCE);
    LOOP(p, (ROWS * QUADS + SLICES - 1) / SLICES) {
        const uint index = get_local_id(0) + p * TEAM * SLICES;
        const int row = first_row + index / TILE_QUADS, quad = first_quad + index % TILE_QUADS, lanes = OUTPUTS - 4 * quad;
        if (index >= PARTIALS || row >= PIXELS || quad >= quads) continue;
        const Channels constants = read_channels(layer, channels, group * quads + quad);
        const Bits added = read_residual(layer, residual, AT(row, quad), lanes);
        Total total = shared[index];
        LOOP(other, SLICES - 1) total = plus(layer, total, shared[(other + 1) * PARTIALS + index]);
        finish(layer, y, AT(row, quad), lanes, result_of(layer, total, constants), added);
    }
#endif
}
