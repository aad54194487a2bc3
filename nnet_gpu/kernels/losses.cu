// The Huber loss of each element, its slope, and each block's sum. A thread takes one element.
#include "common.cuh"

extern "C" __global__ void huber(const real* __restrict__ prediction, const real* __restrict__ target,
                                 real* __restrict__ losses, real* __restrict__ slopes,
                                 real* __restrict__ block_sums, real delta, real scale, long long count) {
  const long long i = thread_index();
  real loss = 0;
  if (i < count) {
    const real error = prediction[i] - target[i], clipped = clip(error, delta);
    losses[i] = loss = scale * clipped * (error - clipped / 2);
    slopes[i] = scale * clipped;
  }
  const real sum = block_sum(loss);
  if (threadIdx.x == 0) block_sums[blockIdx.x] = sum;
}
