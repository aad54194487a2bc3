// Picking elements, and sending gradients back to them. Each result has one thread that owns it and
// adds in a fixed order, so there are no atomics.
//
//   x (outer, length, inner)    picks and y (outer, count, inner)
#include "common.cuh"

constexpr int OWNERS = 256;

__device__ inline long long from_start(long long pick, long long length) {
  return pick < 0 ? pick + length : pick;
}

// A thread takes one element of y.
extern "C" __global__ void gather(const real* __restrict__ x, const pick_t* __restrict__ picks,
                                  real* __restrict__ y, real missing,
                                  long long outer, long long length, long long count, long long inner) {
  const long long at = thread_index();
  if (at >= outer * count * inner) return;
  const long long i = at / inner / count, j = from_start(picks[at], length), k = at % inner;
  y[at] = 0 <= j && j < length ? x[(i * length + j) * inner + k] : missing;
}

// A thread takes one element of x, and looks through the picks that could have chosen it.
extern "C" __global__ void gather_grad(const real* __restrict__ grad, const pick_t* __restrict__ picks,
                                       real* __restrict__ x_grad,
                                       long long outer, long long length, long long count, long long inner) {
  const long long at = thread_index();
  if (at >= outer * length * inner) return;
  const long long i = at / inner / length, j = at / inner % length, k = at % inner;
  real sum = 0;
  for (long long pick = 0; pick < count; pick++) {
    const long long from = (i * count + pick) * inner + k;
    if (from_start(picks[from], length) == j) sum += grad[from];
  }
  x_grad[at] = sum;
}

// Adds rows of `width` values to the rows of `sums` that `places` names. A thread reads all the
// places, and owns one column of those that equal its number modulo OWNERS.
extern "C" __global__ void scatter_add(const real* __restrict__ values, const pick_t* __restrict__ places,
                                       real* __restrict__ sums, long long count, long long width) {
  const long long owner = thread_index() / width, column = thread_index() % width;
  for (long long i = 0; i < count; i++)
    if (places[i] % OWNERS == owner) sums[places[i] * width + column] += values[i * width + column];
}
