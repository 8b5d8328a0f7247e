// Attention with an online softmax, as in FlashAttention: a block of queries meets SPAN keys at a time, so no scores
// reach global memory. A matrix is one head, with ROW_COUNT queries, DEPTH_COUNT keys and COLUMN_COUNT channels of
// values. In `peak`, `total` and `decay`, each lane belongs to one of an item's four queries.

INLINE Matrix head_of(Layer layer, Tensor tensor, int matrix, int tokens, int width) {
    const int pitch = HEADS * width;
    return (Matrix){tensor, matrix / HEADS * tokens * pitch + matrix % HEADS * width, pitch, tokens, width};
}

// A quad of one query's products, scaled and biased. Keys past the last get minus infinity, so they weigh nothing.
INLINE float4 scores_of(Layer layer, float4 products, Tensor bias, int bias_start, int query, int key) {
    float4 scores = times(products, SCALE);
    if (HAS_BIAS && query < ROW_COUNT && key < DEPTH_COUNT) {
        const int at = bias_start + query * BIAS_PITCH + (BIAS_REPEATS ? 0 : key);
        scores += load_or_repeat(bias, at, DEPTH_COUNT - key, BIAS_REPEATS);
    }
    return first_lanes(scores, DEPTH_COUNT - key, -INFINITY);
}

INLINE void transpose_quads(float4 m[4]) {
    const float4 a = m[0], b = m[1], c = m[2], d = m[3];
    m[0] = (float4)(a.x, b.x, c.x, d.x), m[1] = (float4)(a.y, b.y, c.y, d.y);
    m[2] = (float4)(a.z, b.z, c.z, d.z), m[3] = (float4)(a.w, b.w, c.w, d.w);
}

kernel __attribute__((reqd_work_group_size(TEAM, 1, 1)))
void attention(Source all_queries, Source all_keys, Source all_values, Source bias,
               global const int *restrict bias_starts, Source residual, Target y, const Layer layer) {
    local float4 left[SPAN * LEFT_PITCH], right[SPAN * RIGHT_PITCH], shared[TEAM];
    const Block b = own_block(layer);
    const Matrix queries = head_of(layer, TENSOR(all_queries, QUERIES), b.matrix, ROW_COUNT, HEAD_WIDTH);
    const Matrix keys = head_of(layer, TENSOR(all_keys, KEYS), b.matrix, DEPTH_COUNT, HEAD_WIDTH);
    const Matrix values = head_of(layer, TENSOR(all_values, VALUES), b.matrix, DEPTH_COUNT, COLUMN_COUNT);
    const int bias_start = bias_starts[b.matrix % BIAS_MATRICES];

    float4 peak = -INFINITY, total = 0, results[4];
    LOOP(i, 4) results[i] = 0;
    for (int key = 0; key < DEPTH_COUNT; key += SPAN) {
        float4 scores[4];
        LOOP(i, 4) scores[i] = 0;
        for (int channel = 0; channel < HEAD_WIDTH; channel += SPAN) {
            transpose_tile(left, LEFT_PITCH, 4 * DOWN, queries, b.row, channel);
            transpose_tile(right, RIGHT_PITCH, SPAN, keys, key, channel);
            multiply_tiles(left, right, b, HEAD_WIDTH - channel, scores);
        }
        const int query = b.row + 4 * b.down, own_key = key + 4 * b.across;
        LOOP(i, 4) scores[i] = scores_of(layer, scores[i], TENSOR(bias, BIAS), bias_start, query + i, own_key);
        transpose_quads(scores);  // now each is one key's, for four queries

        float4 highest = peak;
        LOOP(j, 4) highest = larger(highest, scores[j]);
        highest = merge_team(MAX, shared, ACROSS, 1, highest);
        const float4 shift = select(highest, (float4)0, highest == -INFINITY);  // where every key so far is masked
        const float4 decay = exp(peak - shift);
        peak = highest;
        total = times(total, decay);
        LOOP(j, 4) {
            const float4 weights = exp(scores[j] - shift);
            total += weights;
            left[(4 * b.across + j) * LEFT_PITCH + b.down] = weights;
        }

        copy_tile(right, values, key, b.column);
        float4 sums[4];
        LOOP(i, 4) sums[i] = 0;
        multiply_tiles(left, right, b, DEPTH_COUNT - key, sums);
        const float decays[4] = {decay.x, decay.y, decay.z, decay.w};
        LOOP(i, 4) results[i] = multiply_add(results[i], decays[i], sums[i]);
    }

    total = merge_team(ADD, shared, ACROSS, 1, total);
    const float totals[4] = {total.x, total.y, total.z, total.w};
    const Matrix output = head_of(layer, TENSOR(y, Y), b.matrix, ROW_COUNT, COLUMN_COUNT);
    LOOP(i, 4) store_row(layer, residual, y, output.start, output.pitch, b, i, results[i] / totals[i]);
}
