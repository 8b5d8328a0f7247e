// Where gemm.cl's left matrix comes from, one piece of one row at a time.

// An output pixel's window: its image's first input row, and its top left corner.
typedef struct { int image, top, left; } Window;

INLINE Window window_of(Layer layer, uint pixel) {
    if (POINTWISE) return (Window){0, 0, pixel};
    const int column = take(&pixel, OUT_WIDTH), row = take(&pixel, OUT_HEIGHT);
    if (TRANSPOSED) return (Window){pixel * HEIGHT, row + TOP, column + LEFT};
    return (Window){pixel * HEIGHT, row * STRIDE_Y - TOP, column * STRIDE_X - LEFT};
}

#if AFTER_DEPTHWISE
// The left matrix is a depthwise convolution of x, worked out here to save its launch. The geometry is that layer's,
// the arithmetic is that of direct.cl, and a piece is a quad.
INLINE Tensor gathered(Layer layer, Tensor x) { return (Tensor){0, x.stored, true, NUMBER(MIDDLE)}; }

INLINE Bits gather(Layer layer, Tensor x, Source taps, Window window, int group, uint piece) {
    const int quads = INPUTS / 4, quad = PADDED_DEPTH ? min((int)piece, quads - 1) : piece;
    float4 sum = 0;
    LOOP(down, KERNEL_HEIGHT) LOOP(right, KERNEL_WIDTH) {
        const int row = window.top + down, column = window.left + right;
        Bits bits = zeros(x);
        if (((uint)row < HEIGHT) & ((uint)column < WIDTH))
            bits = read_bits(x, ((window.image + row) * WIDTH + column) * INPUTS + 4 * quad, 4);
        sum = multiply_add(steps_of(x, bits), as_float4(taps[(down * KERNEL_WIDTH + right) * quads + quad]), sum);
    }
    const Channels constants = read_channels(layer, taps + KERNEL_HEIGHT * KERNEL_WIDTH * quads, quad);
    const float4 result = result_of(layer, total_of(layer, sum), constants, NUMBER(FIRST));
    return quad == piece ? encode(ACTIVATED(FIRST, result), NUMBER(MIDDLE)) : zeros(gathered(layer, x));
}
#else
// A piece is a unit.
INLINE Tensor gathered(Layer layer, Tensor x) { return x; }

INLINE Bits gather(Layer layer, Tensor x, Source taps, Window window, int group, uint unit) {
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
    if (inside) bits = read_unit(layer, x, (pixel * GROUPS + group) * INPUTS + channel, INPUTS - channel);
    return bits;
}
#endif
