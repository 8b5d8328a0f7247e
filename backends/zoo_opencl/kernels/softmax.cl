// Softmax of BETA * x along rows of LENGTH. A TEAM of neighbouring items shares each row.

// Lanes past the row's end are minus infinity, so they weigh nothing.
INLINE float4 scaled(Layer layer, Tensor x, int row, int i) {
    const float4 v = times(load(x, row * LENGTH + i, LENGTH - i), BETA);
    return select((float4)-INFINITY, v, i + (int4)(0, 1, 2, 3) < LENGTH);
}

INLINE float4 merge_row(Layer layer, int function, local float4 *shared, float4 v) {
    v = merge(function, v, v.zwxy);
    return merge_team(function, shared, TEAM, 1, merge(function, v, v.yxwz));
}

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void softmax(Source input, Target y, const Layer layer) {
    local float4 shared[GROUP];
    const Tensor x = TENSOR(input, X);
    const int wanted = (uint)get_global_id(0) / TEAM, row = min(wanted, RESULTS - 1);
    const int first = get_local_id(0) % TEAM * 4;

    float4 peak = -INFINITY, sum = 0;
    for (int i = first; i < LENGTH; i += 4 * TEAM) peak = larger(peak, scaled(layer, x, row, i));
    peak = merge_row(layer, MAX, shared, peak);
    for (int i = first; i < LENGTH; i += 4 * TEAM) sum += exp(scaled(layer, x, row, i) - peak);
    sum = merge_row(layer, ADD, shared, sum);
    for (int i = first; i < LENGTH && wanted < RESULTS; i += 4 * TEAM)
        store(TENSOR(y, Y), row * LENGTH + i, LENGTH - i, exp(scaled(layer, x, row, i) - peak) / sum);
}
