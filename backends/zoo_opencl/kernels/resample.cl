// Resizes or pads the two middle axes of (outer, HEIGHT, WIDTH, CHANNELS). Each output row and column has a list of
// taps: a source, and the bits of its weight. A negative source stands for FILL.

kernel void resample(Source input, global const int2 *restrict rows, global const int2 *restrict columns, Target y,
                     const Layer layer) {
    uint index = get_global_id(0);
    if (index >= ITEMS) return;
    const int channel = 4 * take(&index, (CHANNELS + 3) / 4), lanes = CHANNELS - channel;
    const int at = index * CHANNELS + channel;
    columns += take(&index, OUT_WIDTH) * COLUMN_TAPS;
    rows += take(&index, OUT_HEIGHT) * ROW_TAPS;

    Running result = start_running(ADD);
    for (int j = 0; j < COLUMN_TAPS; j++) {
        Running column = start_running(ADD);
        for (int i = 0; i < ROW_TAPS; i++) {
            const int pixel = (index * HEIGHT + rows[i].x) * WIDTH + columns[j].x;
            float4 v = FILL;
            if ((rows[i].x | columns[j].x) >= 0) v = load(TENSOR(input, X), pixel * CHANNELS + channel, lanes);
            accumulate(ADD, ROW_TAPS, &column, times(v, as_float(rows[i].y)));
        }
        accumulate(ADD, COLUMN_TAPS, &result, times(column.value, as_float(columns[j].y)));
    }
    store(TENSOR(y, Y), at, lanes, result.value);
}
