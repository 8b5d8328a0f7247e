// Convolution as a matrix product: rows are output pixels, columns are a group's output channels, and the depth runs
// over taps and input channels. The left matrix is never built; tiles of it are gathered into local memory.
//
// Where one team to a tile would leave the device idle, SLICES teams each take a run of the depth. One team alone
// starts a new run at the same places, so a result has the same bits whatever the tile or the batch.

#define STAGE (LEFT_SIZE + DEPTH * RIGHT_PITCH)
#define PARTIALS (SLICES > 1 ? TILE_ROWS * TILE_QUADS : 0)
#define ALL_QUADS ((OUTPUTS + 3) / 4)

// The members of a team take turns at `count` pieces of work.
#define TURNS(count, members) (((count) + (members) - 1) / (members))
#define HAS_TURN(index, count, members) ((count) % (members) == 0 || (index) < (count))
#define LEFT_TURNS TURNS(TILE_ROWS * PIECES, TEAM)
#define RIGHT_TURNS TURNS(DEPTH * TILE_QUADS, TEAM)

// A tile's corner, and an item's place in the teams that make it. Rows and quads past the edge repeat the last, and
// are dropped when they are stored.
typedef struct { int group, row, quad; uint slice, member; } Place;

INLINE int row_at(Layer layer, Place p, int row) {
    return WHOLE_ROWS && REPEATS == 1 ? p.row + row : min(p.row + row, PIXELS - 1);
}

INLINE int quad_at(Layer layer, Place p, int quad) {
    return ALL_QUADS % TILE_QUADS == 0 ? p.quad + quad : min(p.quad + quad, ALL_QUADS - 1);
}

INLINE int weights_at(Layer layer, Place p, int word, int quad) {
    return 4 * ((p.group * WORDS + word) * ALL_QUADS + quad_at(layer, p, quad));
}

INLINE int output_at(Layer layer, Place p, int row, int quad) {
    return (row_at(layer, p, row) * GROUPS + p.group) * OUTPUTS + 4 * quad_at(layer, p, quad);
}

INLINE int lanes_at(Layer layer, Place p, int quad) { return OUTPUTS - 4 * quad_at(layer, p, quad); }
INLINE bool exists(Layer layer, Place p, int row, int quad) {
    return (row_at(layer, p, row) == p.row + row) && (quad_at(layer, p, quad) == p.quad + quad);
}

INLINE Channels channels_at(Layer layer, Source weights, Place p, int quad) {
    return read_channels(layer, weights + CHANNELS_AT, p.group * ALL_QUADS + quad_at(layer, p, quad));
}

// An item's share of one step's operands, which travels to registers while the step before is multiplied.
typedef struct { Bits left[LEFT_TURNS], right[RIGHT_TURNS]; } Share;

INLINE void fetch(Layer layer, Share *share, Tensor x, Source taps, Tensor w, Place p, const Window *windows,
                  uint step) {
    LOOP(turn, LEFT_TURNS) {
        const uint piece = step * PIECES + (p.member + turn * TEAM) % PIECES;
        share->left[turn] = gather(layer, x, taps, windows[turn], p.group, piece);
    }
    LOOP(turn, RIGHT_TURNS) {
        const uint index = p.member + turn * TEAM;
        const uint word = HAS_TURN(index, DEPTH * TILE_QUADS, TEAM) ? index / TILE_QUADS : 0;
        share->right[turn] = read_bits(w, weights_at(layer, p, step * DEPTH + word, index % TILE_QUADS), 4);
    }
}

INLINE void put(const Share *share, Tensor x, Tensor w, Place p, local uint4 *left, local uint4 *right) {
    LOOP(turn, LEFT_TURNS) {
        const uint index = p.member + turn * TEAM;
        if (HAS_TURN(index, TILE_ROWS * PIECES, TEAM))
            put_left(left, index / PIECES, index % PIECES, words_of(x, share->left[turn]));
    }
    LOOP(turn, RIGHT_TURNS) {
        const uint index = p.member + turn * TEAM;
        if (HAS_TURN(index, DEPTH * TILE_QUADS, TEAM))
            right[index / TILE_QUADS * RIGHT_PITCH + index % TILE_QUADS] = words_of(w, share->right[turn]);
    }
}

kernel
#if !(PTX && REGISTERS)  // on NVIDIA this overrides the limit on registers
__attribute__((reqd_work_group_size(TEAM * SLICES, 1, 1)))
#endif
void gemm(Source input, Source taps, Source weights, Source residual, Target y, const Layer layer) {
    local uint4 shared[SLICES * (STAGES * STAGE > PARTIALS ? STAGES * STAGE : PARTIALS)];
    const Tensor x = TENSOR(input, X), w = TENSOR(weights, W);

    uint tile = get_group_id(0);
    const uint item = get_local_id(0) % (TEAM * SLICES);  // which tells the compiler its range
    const int first_quad = take(&tile, TURNS(ALL_QUADS, TILE_QUADS)) * TILE_QUADS;
    const int first_row = (GROUPS == 1 ? tile : take(&tile, TURNS(PIXELS, TILE_ROWS))) * TILE_ROWS;
    const Place p = {GROUPS == 1 ? 0 : tile, first_row, first_quad, SLICES == 1 ? 0 : item / TEAM, item % TEAM};
    const int down = p.member / BAND % DOWN, across = p.member / (BAND * DOWN) * BAND + p.member % BAND;

    Window windows[LEFT_TURNS];
    LOOP(turn, LEFT_TURNS) {
        const uint index = p.member + turn * TEAM;
        const int row = HAS_TURN(index, TILE_ROWS * PIECES, TEAM) ? index / PIECES : 0;
        windows[turn] = window_of(layer, row_at(layer, p, row));
    }
    Share share;
    fetch(layer, &share, x, taps, w, p, windows, p.slice * STEPS);
#if SLICES > 1
    // So short a kernel cannot afford to wait for these at its end.
#define FINAL_TURNS TURNS(PARTIALS, TEAM * SLICES)
    Channels constants[FINAL_TURNS];
    Bits added[FINAL_TURNS];
    LOOP(turn, FINAL_TURNS) {
        const uint index = (item + turn * TEAM * SLICES) % PARTIALS;
        const uint row = index / TILE_QUADS, quad = index % TILE_QUADS;
        constants[turn] = channels_at(layer, weights, p, quad);
        added[turn] = read_residual(layer, residual, output_at(layer, p, row, quad), lanes_at(layer, p, quad));
    }
#endif

    float4 sums[ROWS][QUADS];
    Total totals[ROWS][QUADS];
#define TOTAL(i, j) (MANY_RUNS ? plus(layer, totals[i][j], run_total(layer, sums[i][j])) : run_total(layer, sums[i][j]))
    LOOP(i, ROWS) LOOP(j, QUADS) sums[i][j] = 0;
    if (MANY_RUNS) LOOP(i, ROWS) LOOP(j, QUADS) totals[i][j] = 0;
#pragma unroll 1
    for (uint step = 0, run_end = RUN_STEPS; step < STEPS; step++) {
        local uint4 *left = shared + (p.slice * STAGES + step % STAGES) * STAGE, *right = left + LEFT_SIZE;
        put(&share, gathered(layer, x), w, p, left, right);
        if (MANY_RUNS && step == run_end) {
            LOOP(i, ROWS) LOOP(j, QUADS) totals[i][j] = TOTAL(i, j), sums[i][j] = 0;
            run_end += RUN_STEPS;
        }
        // Ahead of the barrier, or compilers put these loads after the multiplying that they are meant to overlap.
        if (step + 1 < STEPS) fetch(layer, &share, x, taps, w, p, windows, p.slice * STEPS + step + 1);
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply(layer, left, right, down, across, sums);
        if (STAGES == 1) barrier(CLK_LOCAL_MEM_FENCE);
    }

#define IS_FIRST(i) (REPEATS == 1 || ROW_OF(i, down) < TILE_ROWS)  // of the repeats of a short tile
#if SLICES == 1
    LOOP(j, QUADS) {
        const int quad = j * ACROSS + across, lanes = lanes_at(layer, p, quad);
        const Channels constants = channels_at(layer, weights, p, quad);
        Bits added[ROWS];
        LOOP(i, ROWS) added[i] = read_residual(layer, residual, output_at(layer, p, ROW_OF(i, down), quad), lanes);
        LOOP(i, ROWS) {
            const float4 result = result_of(layer, TOTAL(i, j), constants, NUMBER(SUM));
            if (IS_FIRST(i) && exists(layer, p, ROW_OF(i, down), quad))
                store_result(layer, y, output_at(layer, p, ROW_OF(i, down), quad), lanes, result, added[i]);
        }
    }
#else
    if (STAGES > 1) barrier(CLK_LOCAL_MEM_FENCE);
    LOOP(i, ROWS) LOOP(j, QUADS) {
        if (IS_FIRST(i)) shared[p.slice * PARTIALS + ROW_OF(i, down) * TILE_QUADS + j * ACROSS + across] = TOTAL(i, j);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    LOOP(turn, FINAL_TURNS) {
        const uint index = item + turn * TEAM * SLICES, row = index / TILE_QUADS, quad = index % TILE_QUADS;
        if (!HAS_TURN(index, PARTIALS, TEAM * SLICES) || !exists(layer, p, row, quad)) continue;
        Total total = shared[index];
        LOOP(slice, SLICES - 1) total = plus(layer, total, shared[(slice + 1) * PARTIALS + index]);
        const float4 result = result_of(layer, total, constants[turn], NUMBER(SUM));
        store_result(layer, y, output_at(layer, p, row, quad), lanes_at(layer, p, quad), result, added[turn]);
    }
#endif
}
