// Squareplus and its slope. A thread takes one element; `launch` defines the type `real`.
#include "common.cuh"

extern "C" __global__ void squareplus(const real* x, real* y, real* slope, long long count) {
  const long long i = thread_index();
  if (i >= count) return;
  const real root = sqrt(x[i] * x[i] + 4);
  y[i] = (x[i] + root) / 2;
  slope[i] = (1 + x[i] / root) / 2;
}
