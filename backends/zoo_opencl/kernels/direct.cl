// Convolution straight from the caches, for layers with few inputs to each output: depthwise, narrow groups, first
// layers. A work item makes ROWS x COLUMNS pixels of one quad of channels, and reads each input of theirs once.
// Blocks divide the map exactly, and are one pixel if the layer is dilated. DEPTHWISE quads span four groups; others
// lie within one, whose inputs are taken IN_LANES at a time.

kernel void direct(Source input, Source weights, Source residual, Target y, const Layer layer) {
    uint index = get_global_id(0);
    if (index >= ITEMS) return;
    const Tensor x = TENSOR(input, X);
    const int group_quads = (OUTPUTS + 3) / 4, quads = GROUPS * group_quads, quad = take(&index, quads);
    const int first_column = take(&index, OUT_WIDTH / COLUMNS) * COLUMNS;
    const int first_row = take(&index, OUT_HEIGHT / ROWS) * ROWS, image = index;
    const int group = DEPTHWISE ? 0 : (uint)quad / group_quads, channel = 4 * (quad - group * group_quads);
    const int top = first_row * STRIDE_Y - TOP, left = first_column * STRIDE_X - LEFT;
    const Channels constants = read_channels(layer, weights + CHANNELS_AT, quad);

    float4 sums[ROWS][COLUMNS];
    Total totals[ROWS][COLUMNS];
    LOOP(r, ROWS) LOOP(c, COLUMNS) sums[r][c] = 0, totals[r][c] = 0;
    weights += quad;
    for (int first = DEPTHWISE ? channel : 0, count = DEPTHWISE ? 1 : (INPUTS + 3) / 4; count; count--, first += 4) {
        const int corner = (((image * HEIGHT + top) * WIDTH + left) * GROUPS + group) * INPUTS + first;
        LOOP(down, (ROWS - 1) * STRIDE_Y + KERNEL_HEIGHT) LOOP(right, (COLUMNS - 1) * STRIDE_X + KERNEL_WIDTH) {
            const int dy = down * DILATION_Y, dx = right * DILATION_X;
            Bits bits = zeros(x);
            if (((uint)(top + dy) < HEIGHT) & ((uint)(left + dx) < WIDTH))
                bits = read_bits(x, corner + (dy * WIDTH + dx) * GROUPS * INPUTS, INPUTS - first);
            const float4 v = steps_of(x, bits);
            LOOP(r, ROWS) LOOP(c, COLUMNS) {
                const int ky = down - r * STRIDE_Y, kx = right - c * STRIDE_X;
                if (ky < 0 || kx < 0 || ky >= KERNEL_HEIGHT || kx >= KERNEL_WIDTH) continue;
                global const float4 *tap = (global const float4 *)weights + (ky * KERNEL_WIDTH + kx) * IN_LANES * quads;
                sums[r][c] = multiply_add(DEPTHWISE ? v : v.xxxx, tap[0], sums[r][c]);
                if (IN_LANES > 1) sums[r][c] = multiply_add(v.y, tap[quads], sums[r][c]);
                if (IN_LANES > 2) sums[r][c] = multiply_add(v.z, tap[2 * quads], sums[r][c]);
                if (IN_LANES > 3) sums[r][c] = multiply_add(v.w, tap[3 * quads], sums[r][c]);
            }
        }
        weights += KERNEL_HEIGHT * KERNEL_WIDTH * IN_LANES * quads;
        if (MANY_RUNS) LOOP(r, ROWS) LOOP(c, COLUMNS) {
            totals[r][c] = plus(layer, totals[r][c], total_of(layer, sums[r][c]));
            sums[r][c] = 0;
        }
    }

    LOOP(r, ROWS) LOOP(c, COLUMNS) {
        const int pixel = (image * OUT_HEIGHT + first_row + r) * OUT_WIDTH + first_column + c;
        const int at = (pixel * GROUPS + group) * OUTPUTS + channel, lanes = OUTPUTS - channel;
        const Total total = MANY_RUNS ? totals[r][c] : total_of(layer, sums[r][c]);
        const float4 result = result_of(layer, total, constants, NUMBER(SUM));
        store_result(layer, y, at, lanes, result, read_residual(layer, residual, at, lanes));
    }
}
