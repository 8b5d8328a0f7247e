// Reduces the middle axis of (outer, LENGTH, INNER). A TEAM of items shares each quad of results.

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void reduce(Source input, Source residual, Target y, const Layer layer) {
    local float4 shared[GROUP];
    const Tensor x = TENSOR(input, X);
    const uint teams = GROUP / TEAM, member = get_local_id(0) / teams;
    const uint wanted = get_group_id(0) * teams + get_local_id(0) % teams;
    uint index = min(wanted, (uint)RESULTS - 1);
    const int first = 4 * take(&index, (INNER + 3) / 4), lanes = INNER - first, at = index * INNER + first;

    Running running = start_running(FUNCTION);
    for (int i = member; i < LENGTH; i += TEAM)
        accumulate(FUNCTION, LENGTH / TEAM, &running, load_steps(x, (index * LENGTH + i) * INNER + first, lanes));
    float4 result = merge_team(FUNCTION, shared, TEAM, teams, running.value);
    if (FUNCTION == MEAN) result /= (float)LENGTH;
    if (member == 0 && wanted < RESULTS)
        store_result(layer, y, at, lanes, real_of(result, x.number), read_residual(layer, residual, at, lanes));
}
