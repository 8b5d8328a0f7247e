// Transforms each 6x6 patch of the input.

// Six values, `gap` apart, in place.
INLINE void transform_input(float4 *d, int gap) {
    const float4 d0 = d[0], d1 = d[gap], d2 = d[2 * gap], d3 = d[3 * gap], d4 = d[4 * gap], d5 = d[5 * gap];
    const float4 near_even = multiply_add(-2, d2, d4), near_odd = multiply_add(-2, d1, d3);
    const float4 far_even = multiply_add(-0.5f, d2, d4), far_odd = multiply_add(-0.5f, d1, d3);
    d[0] = multiply_add(-2.5f, d2, d0 + d4);
    d[gap] = multiply_add(FAR, far_odd, far_even);
    d[2 * gap] = multiply_add(-FAR, far_odd, far_even);
    d[3 * gap] = multiply_add(NEAR, near_odd, near_even);
    d[4 * gap] = multiply_add(-NEAR, near_odd, near_even);
    d[5 * gap] = multiply_add(-2.5f, d3, d1 + d5);
}

kernel void winograd_input(Source input, Target y, const Layer layer) {
    if (get_global_id(0) >= ITEMS) return;
    const Patch p = patch_of(layer, get_global_id(0));
    const Tensor x = TENSOR(input, X);
    float4 d[36];
    LOOP(i, 36) {
        const uint row = p.top - TOP + i / 6, column = p.left - LEFT + i % 6;
        const int at = ((p.image * HEIGHT + row) * WIDTH + column) * CHANNELS + p.channel;
        Bits bits = zeros(x);
        if ((row < HEIGHT) & (column < WIDTH)) bits = read_bits(x, at, CHANNELS - p.channel);
        d[i] = steps_of(x, bits);
    }
    LOOP(i, 6) transform_input(d + i, 6);
    LOOP(i, 6) transform_input(d + 6 * i, 1);
    LOOP(i, 36) store(TENSOR(y, Y), (p.patch * 36 + i) * CHANNELS + p.channel, CHANNELS - p.channel, d[i]);
}
