// The gradient of a ReLU, from its output; and erf. A thread takes one element.
#include "common.cuh"

extern "C" __global__ void relu_grad(const real* __restrict__ grad, const real* __restrict__ y,
                                     real* __restrict__ x_grad, long long count) {
  const long long i = thread_index();
  if (i < count) x_grad[i] = grad[i] * (y[i] > 0);
}

extern "C" __global__ void error_function(const real* __restrict__ x, real* __restrict__ y, long long count) {
  const long long i = thread_index();
  if (i < count) y[i] = erf(x[i]);
}
