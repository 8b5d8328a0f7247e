// Many values to one, for pooling, reduction and softmax.

INLINE float4 identity(int function) { return function == MAX ? -INFINITY : function == MIN ? INFINITY : 0.0f; }

INLINE float4 merge(int function, float4 a, float4 b) {
    return function == MAX ? larger(a, b) : function == MIN ? smaller(a, b) : a + b;
}

// Merges the values of the `team` items that lie `gap` apart, and gives each of them the result.
INLINE float4 merge_team(int function, local float4 *shared, uint team, uint gap, float4 value) {
    const uint item = get_local_id(0), member = item / gap % team;
    shared[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint half_team = team / 2; half_team; half_team /= 2) {
        if (member < half_team) shared[item] = merge(function, shared[item], shared[item + half_team * gap]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    value = shared[item - member * gap];
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}
