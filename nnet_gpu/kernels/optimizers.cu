// The second half of an optimizer's step: clip by the global norm, and apply a rule to every weight.
//
// Each block adds up the sums of squares that collect.cu left, which is quicker than a launch to do
// it once. A thread takes EACH weights, BLOCK apart, and loads them all before it computes.
//
// The rule is the optimizer's own Python method, which formula.py has written out in two parts:
// ONCE, all that depends only on the step, such as Adam's corrections; and FOR_EACH, the rest.
#include "common.cuh"

extern "C" __global__ void update(real* __restrict__ weights, const real* __restrict__ grads,
                                  real* __restrict__ moments, const real* __restrict__ squares,
                                  real* __restrict__ grad_norm, const long long* __restrict__ steps,
                                  const real* __restrict__ lr, const real* __restrict__ layer_norms,
                                  real max_norm) {
  const long long first = (long long)blockIdx.x * BLOCK * EACH + threadIdx.x;
  real weight[EACH], grad[EACH], moment[EACH][MOMENTS + 1];  // One spare, as none is not allowed.
  #pragma unroll
  for (int turn = 0; turn < EACH; turn++) {
    const long long i = first + turn * BLOCK;
    if (i >= SIZE) continue;
    weight[turn] = weights[i], grad[turn] = grads[i];
    for (int m = 0; m < MOMENTS; m++) moment[turn][m] = moments[m * (long long)SIZE + i];
  }

  __shared__ real once[ONCE_COUNT + 1];
  if (threadIdx.x == 0) {
    const double number = *steps, rate = *lr;  // In float32, 1 - 0.999 keeps only four digits.
    ONCE
  }

  real sum = 0;
  for (int i = threadIdx.x; i < SQUARES; i += BLOCK) sum += squares[i];
  const real norm = sqrt(block_sum(sum));  // Its barrier also lets everyone see `once`.
  const real scale = norm > max_norm ? max_norm / norm : 1;
  if (first == 0) *grad_norm = norm;

  #pragma unroll
  for (int turn = 0; turn < EACH; turn++) {
    const long long i = first + turn * BLOCK;
    if (i >= SIZE) continue;
    const real layer_norm = layer_norms ? scale * layer_norms[i] : 0;
    FOR_EACH
  }
}
