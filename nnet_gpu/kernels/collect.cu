// The first half of an optimizer's step. It copies COUNT gradients to their places in the flat
// buffer, clips each value, and sums the squares. A block takes CHUNK values of one gradient:
//
//   gradients     |------ g0 ------|  |- g1 -|  |---------- g2 ----------|
//   blocks        |   0    |   1   |  |  2   |  |   3    |   4    |  5   |     one sum from each
#include "common.cuh"

extern "C" __global__ void collect(
    const real* g0, const real* g1, const real* g2, const real* g3,
    const real* g4, const real* g5, const real* g6, const real* g7,
    const real* g8, const real* g9, const real* g10, const real* g11,
    const real* g12, const real* g13, const real* g14, const real* g15,
    real* __restrict__ flat, real* __restrict__ squares, long long* steps, real max_value) {
  const real* const grads[] = {g0, g1, g2, g3, g4, g5, g6, g7, g8, g9, g10, g11, g12, g13, g14, g15};
  constexpr long long starts[] = {STARTS}, sizes[] = {SIZES}, first_blocks[] = {FIRST_BLOCKS};

  const real* __restrict__ grad = nullptr;
  long long start = 0, size = 0, chunk = 0;
  #pragma unroll
  for (int i = 0; i < COUNT; i++)
    if (blockIdx.x >= first_blocks[i])
      grad = grads[i], start = starts[i], size = sizes[i], chunk = blockIdx.x - first_blocks[i];

  real sum = 0;
  #pragma unroll 16
  for (int turn = 0; turn < CHUNK / BLOCK; turn++) {
    const long long i = chunk * CHUNK + turn * BLOCK + threadIdx.x;
    const real value = grad && i < size ? clip(grad[i], max_value) : 0;
    if (i < size) flat[start + i] = value;
    sum += value * value;
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) squares[blockIdx.x] = sum;
  if (steps && thread_index() == 0) ++*steps;
}
