// A work item pools one quad of channels of one window. Sums of u8 are taken in whole steps, so they are exact.

kernel void pool(Source input, Source residual, Target y, const Layer layer) {
    uint index = get_global_id(0);
    if (index >= ITEMS) return;
    const Tensor x = TENSOR(input, X);
    const int channel = 4 * take(&index, (CHANNELS + 3) / 4), lanes = CHANNELS - channel;
    const int at = index * CHANNELS + channel;
    const int left = take(&index, OUT_WIDTH) * STRIDE_X - LEFT, top = take(&index, OUT_HEIGHT) * STRIDE_Y - TOP;

    Running running = start_running(FUNCTION);
    for (int down = 0; down < KERNEL_HEIGHT; down++) for (int right = 0; right < KERNEL_WIDTH; right++) {
        const uint row = top + down, column = left + right;
        float4 v = identity(FUNCTION);
        if ((row < HEIGHT) & (column < WIDTH))
            v = load_steps(x, ((index * HEIGHT + row) * WIDTH + column) * CHANNELS + channel, lanes);
        accumulate(FUNCTION, KERNEL_HEIGHT * KERNEL_WIDTH, &running, FUNCTION == L2 ? times(v, v) : v);
    }
    float4 result = running.value;
    if (FUNCTION != MAX) {
        const int rows = min(top + KERNEL_HEIGHT, COUNTED_BOTTOM) - max(top, COUNTED_TOP);
        result /= (float)(rows * (min(left + KERNEL_WIDTH, COUNTED_RIGHT) - max(left, COUNTED_LEFT)));
    }
    if (FUNCTION == L2) result = sqrt(result);
    store_result(layer, y, at, lanes, real_of(result, x.number), read_residual(layer, residual, at, lanes));
}
