// Each matrix of x, ROW_COUNT x DEPTH_COUNT, times the same one of `other`.

kernel __attribute__((reqd_work_group_size(TEAM, 1, 1)))
void batch_matmul(Source input, Source other, Source residual, Target y, const Layer layer) {
    local float4 left[SPAN * LEFT_PITCH], right[SPAN * RIGHT_PITCH];
    const Block b = own_block(layer);
    const int rows = ROW_COUNT, depth = DEPTH_COUNT, columns = COLUMN_COUNT;
    const Matrix first = {TENSOR(input, X), b.matrix * rows * depth, depth, rows, depth};
    const Matrix second = {TENSOR(other, OTHER), b.matrix * depth * columns, columns, depth, columns};

    Running totals[4];
    LOOP(i, 4) totals[i] = start_running(ADD);
    for (int k = 0; k < depth; k += SPAN) {
        transpose_tile(left, LEFT_PITCH, 4 * DOWN, first, b.row, k);
        copy_tile(right, second, k, b.column);
        float4 sums[4];
        LOOP(i, 4) sums[i] = 0;
        multiply_tiles(left, right, b, depth - k, sums);
        LOOP(i, 4) accumulate(ADD, depth / SPAN, &totals[i], sums[i]);
    }
    LOOP(i, 4) store_row(layer, residual, y, b.matrix * rows * columns, columns, b, i, totals[i].value);
}
