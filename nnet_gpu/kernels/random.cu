// A thread draws one number.
#include "common.cuh"
#include "random.cuh"

extern "C" __global__ void draw_bits(u64* key_and_count, u64* bits, long long count) {
  const long long i = thread_index();
  if (i < count) bits[i] = upcoming_bits(key_and_count, i);
  // Only a lone block can know that everyone has read the count. With more, the caller moves it on.
  __syncthreads();
  if (gridDim.x == 1 && i == 0) key_and_count[1] += count;
}
