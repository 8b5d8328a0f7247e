// Turns each patch's 36 products into 4x4 output pixels.

// Six values, `gap` apart, become the first four.
INLINE void transform_output(float4 *m, int gap) {
    const float4 far_even = m[gap] + m[2 * gap], far_odd = m[gap] - m[2 * gap];
    const float4 near_even = m[3 * gap] + m[4 * gap], near_odd = m[3 * gap] - m[4 * gap];
    m[0] += near_even + far_even;
    m[gap] = multiply_add(NEAR, near_odd, times(FAR, far_odd));
    m[2 * gap] = multiply_add(0.5f, near_even, times(2, far_even));
    m[3 * gap] = multiply_add(NEAR / 2, near_odd, multiply_add(2 * FAR, far_odd, m[5 * gap]));
}

// Pixels past the edge repeat the last, and are not stored.
INLINE int output_at(Layer layer, Patch p, int pixel) {
    const int row = min(p.top + pixel / 4, OUT_HEIGHT - 1), column = min(p.left + pixel % 4, OUT_WIDTH - 1);
    return ((p.image * OUT_HEIGHT + row) * OUT_WIDTH + column) * CHANNELS + p.channel;
}

kernel void winograd_output(Source products, global const float4 *restrict bias, Source residual, Target y,
                            const Layer layer) {
    if (get_global_id(0) >= ITEMS) return;
    const Patch p = patch_of(layer, get_global_id(0));
    const int lanes = CHANNELS - p.channel;
    float4 m[36];
    LOOP(i, 36) m[i] = load(TENSOR(products, PRODUCTS), (p.patch * 36 + i) * CHANNELS + p.channel, lanes);
    LOOP(i, 6) transform_output(m + i, 6);
    LOOP(i, 4) transform_output(m + 6 * i, 1);

    Bits added[16];
    LOOP(i, 16) added[i] = read_residual(layer, residual, output_at(layer, p, i), lanes);
    const float4 shift = bias[p.channel / 4];
    LOOP(i, 16) {
        if (p.top + i / 4 < OUT_HEIGHT && p.left + i % 4 < OUT_WIDTH)
            store_result(layer, y, output_at(layer, p, i), lanes, m[i / 4 * 6 + i % 4] + shift, added[i]);
    }
}
