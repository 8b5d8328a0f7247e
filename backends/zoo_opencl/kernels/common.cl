// The start of every program.
//
// Names in capitals come from the host (launch.py). Each is a literal or a field of `layer`, so a test of one costs
// nothing where the host has built it in.

// A quantized edge must round as the reference does, so products are fused into sums only by `multiply_add`.
#pragma OPENCL FP_CONTRACT OFF
#pragma clang diagnostic ignored "-Wconstant-logical-operand"

#define INLINE static inline __attribute__((always_inline))
#define LOOP(i, count) UNROLL for (int i = 0; i < (count); i++)

// Takes the fastest-changing coordinate off a flat index.
INLINE int take(uint *index, uint size) {
    const uint coordinate = *index % size;
    *index /= size;
    return coordinate;
}
