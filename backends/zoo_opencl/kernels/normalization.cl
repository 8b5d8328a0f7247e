// Layer, group and instance norm of (outer, LENGTH, CHANNELS). A TEAM of neighbouring items shares GROUP_WIDTH channels
// of LENGTH positions, which are one group or, if PER_CHANNEL, four. It reads them for the mean, for the variance, and
// to scale them. Values are taken less their group's first, so that a large mean costs no accuracy.

typedef struct { int channel, at, lanes; } Quad;

INLINE Quad quad_at(Layer layer, uint team, uint index) {
    const int group = take(&team, (CHANNELS + GROUP_WIDTH - 1) / GROUP_WIDTH) * GROUP_WIDTH;
    const int channel = group + 4 * take(&index, (GROUP_WIDTH + 3) / 4);
    return (Quad){channel, (team * LENGTH + index) * CHANNELS + channel, min(group + GROUP_WIDTH, CHANNELS) - channel};
}

INLINE float4 mean_of(Layer layer, local float4 *shared, float4 sums) {
    const float4 total = merge_team(ADD, shared, TEAM, 1, PER_CHANNEL ? sums : merge_lanes(ADD, sums));
    return total / (float)(PER_CHANNEL ? LENGTH : LENGTH * GROUP_WIDTH);
}

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void normalization(Source input, Source scale, Source shift, Source residual, Target y, const Layer layer) {
    local float4 shared[GROUP];
    const Tensor x = TENSOR(input, X);
    const int wanted = (uint)get_global_id(0) / TEAM, team = min(wanted, RESULTS - 1);
    const int member = get_local_id(0) % TEAM, quads = LENGTH * ((GROUP_WIDTH + 3) / 4);
    const Quad first = quad_at(layer, team, 0);
    const float4 pivot = load_or_repeat(x, first.at, first.lanes, !PER_CHANNEL);

    Running sum = start_running(ADD), squares = start_running(ADD);
    for (int i = member; i < quads; i += TEAM) {
        const Quad q = quad_at(layer, team, i);
        accumulate(ADD, quads / TEAM, &sum, first_lanes(load(x, q.at, q.lanes) - pivot, q.lanes, 0));
    }
    const float4 mean = mean_of(layer, shared, sum.value);
    for (int i = member; i < quads; i += TEAM) {
        const Quad q = quad_at(layer, team, i);
        const float4 centred = first_lanes(load(x, q.at, q.lanes) - pivot - mean, q.lanes, 0);
        accumulate(ADD, quads / TEAM, &squares, times(centred, centred));
    }
    const float4 inverse = 1 / sqrt(mean_of(layer, shared, squares.value) + EPSILON);
    for (int i = member; i < quads && wanted < RESULTS; i += TEAM) {
        const Quad q = quad_at(layer, team, i);
        const float4 standard = times(load(x, q.at, q.lanes) - pivot - mean, inverse);
        const float4 factor = load(TENSOR(scale, SCALE), q.channel, q.lanes);
        const float4 result = multiply_add(standard, factor, load(TENSOR(shift, SHIFT), q.channel, q.lanes));
        store_result(layer, y, q.at, q.lanes, result, read_residual(layer, residual, q.at, q.lanes));
    }
}
