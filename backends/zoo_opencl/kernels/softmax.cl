// Softmax of BETA * x along rows of LENGTH. A TEAM of neighbouring items shares each row.

// Lanes past the row's end are minus infinity, so they weigh nothing.
INLINE float4 scaled(Layer layer, Tensor x, int row, int i) {
    return first_lanes(times(load(x, row * LENGTH + i, LENGTH - i), BETA), LENGTH - i, -INFINITY);
}

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void softmax(Source input, Target y, const Layer layer) {
    local float4 shared[GROUP];
    const Tensor x = TENSOR(input, X);
    const int wanted = (uint)get_global_id(0) / TEAM, row = min(wanted, RESULTS - 1);
    const int first = get_local_id(0) % TEAM * 4;

    float4 peak = -INFINITY;
    for (int i = first; i < LENGTH; i += 4 * TEAM) peak = larger(peak, scaled(layer, x, row, i));
    peak = merge_team(MAX, shared, TEAM, 1, merge_lanes(MAX, peak));
    Running powers = start_running(ADD);
    for (int i = first; i < LENGTH; i += 4 * TEAM)
        accumulate(ADD, LENGTH / (4 * TEAM), &powers, exp(scaled(layer, x, row, i) - peak));
    const float4 sum = merge_team(ADD, shared, TEAM, 1, merge_lanes(ADD, powers.value));
    for (int i = first; i < LENGTH && wanted < RESULTS; i += 4 * TEAM)
        store(TENSOR(y, Y), row * LENGTH + i, LENGTH - i, exp(scaled(layer, x, row, i) - peak) / sum);
}
