// Products of two activations, a block at a time through local memory. The results are matrices of ROW_COUNT x
// COLUMN_COUNT. A work group of DOWN x ACROSS items makes one block, and each item four rows of one quad.

#define TEAM (DOWN * ACROSS)
#define SPAN (4 * ACROSS)  // a block's columns, and the depth of one step
#define LEFT_PITCH (DOWN + 1)  // in quads, and padded to spread neighbours over the memory banks
#define RIGHT_PITCH (ACROSS + 1)

// Part of a tensor. Rows are `pitch` apart, and whatever lies past `rows` or `columns` is taken as zero.
typedef struct { Tensor tensor; int start, pitch, rows, columns; } Matrix;

// Which result a work group's block is in, its corner, and an item's place in the group.
typedef struct { int matrix, row, column, down, across; } Block;

INLINE Block own_block(Layer layer) {
    uint index = get_group_id(0);
    const int column = take(&index, (COLUMN_COUNT + SPAN - 1) / SPAN) * SPAN;
    const int row = take(&index, (ROW_COUNT + 4 * DOWN - 1) / (4 * DOWN)) * 4 * DOWN;
    const uint item = get_local_id(0);
    return (Block){index, row, column, item / ACROSS, item % ACROSS};
}

INLINE float4 quad_of(Matrix m, int row, int column) {
    float4 quad = 0;
    if (row < m.rows && column < m.columns) quad = load(m.tensor, m.start + row * m.pitch + column, m.columns - column);
    return quad;
}

// Copies SPAN rows by SPAN columns.
INLINE void copy_tile(local float4 *tile, Matrix m, int row, int column) {
    LOOP(turn, SPAN / DOWN) {
        const uint item = get_local_id(0), down = turn * DOWN + item / ACROSS, across = item % ACROSS;
        tile[down * RIGHT_PITCH + across] = quad_of(m, row + down, column + 4 * across);
    }
}

// Copies `rows` rows by SPAN columns, so that each column of `m` becomes a row of the tile.
INLINE void transpose_tile(local float4 *tile, int pitch, int rows, Matrix m, int row, int column) {
    LOOP(turn, rows / DOWN) {
        const uint item = get_local_id(0), down = turn * DOWN + item / ACROSS, across = item % ACROSS;
        const float4 quad = quad_of(m, row + down, column + 4 * across);
        local float *to = (local float *)(tile + 4 * across * pitch) + down;
        to[0] = quad.x, to[4 * pitch] = quad.y, to[8 * pitch] = quad.z, to[12 * pitch] = quad.w;
    }
}

// Adds one step to an item's sums, with `depth` left to go. The left tile is transposed: a quad of it is four rows.
INLINE void multiply_tiles(local const float4 *left, local const float4 *right, Block b, int depth, float4 sums[4]) {
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int first = 0; first < min(depth, SPAN); first += 4) LOOP(k, 4) {
        const float4 rows = left[(first + k) * LEFT_PITCH + b.down];
        const float4 columns = right[(first + k) * RIGHT_PITCH + b.across];
        sums[0] = multiply_add(rows.x, columns, sums[0]);
        sums[1] = multiply_add(rows.y, columns, sums[1]);
        sums[2] = multiply_add(rows.z, columns, sums[2]);
        sums[3] = multiply_add(rows.w, columns, sums[3]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Stores row `i` of an item's four, in a result that begins at `start` and whose rows are `pitch` apart.
INLINE void store_row(Layer layer, Source residual, Target y, int start, int pitch, Block b, int i, float4 result) {
    const int row = b.row + 4 * b.down + i, column = b.column + 4 * b.across;
    const int at = start + row * pitch + column, lanes = COLUMN_COUNT - column;
    if (row < ROW_COUNT && lanes > 0)
        store_result(layer, y, at, lanes, result, read_residual(layer, residual, at, lanes));
}
