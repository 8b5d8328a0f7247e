// Many values to one, for pooling, reduction, softmax, norms and attention.

INLINE float4 identity(int function) { return function == MAX ? -INFINITY : function == MIN ? INFINITY : 0.0f; }

INLINE float4 merge(int function, float4 a, float4 b) {
    return function == MAX ? larger(a, b) : function == MIN ? smaller(a, b) : a + b;
}

// A running result. A plain sum of many values drifts, so a long one carries its rounding error along (Kahan's method).
typedef struct { float4 value, error; } Running;
#define LONGEST_PLAIN_SUM 128

INLINE Running start_running(int function) { return (Running){identity(function), (float4)0}; }

// `terms` is how many it will take in all.
INLINE void accumulate(int function, int terms, Running *running, float4 v) {
    if (function == MAX || function == MIN || terms <= LONGEST_PLAIN_SUM) {
        running->value = merge(function, running->value, v);
        return;
    }
    const float4 corrected = v - running->error, sum = running->value + corrected;
    running->error = select((float4)0, (sum - running->value) - corrected, isfinite(sum));
    running->value = sum;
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

// Gives each lane the result of all four.
INLINE float4 merge_lanes(int function, float4 v) {
    v = merge(function, v, v.zwxy);
    return merge(function, v, v.yxwz);
}

// The first `lanes` of `v`, and `fill` in the others.
INLINE float4 first_lanes(float4 v, int lanes, float fill) {
    return select((float4)fill, v, (int4)(0, 1, 2, 3) < lanes);
}
