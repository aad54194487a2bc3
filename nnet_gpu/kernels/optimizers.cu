// The second half of an optimizer's step: clip by the global norm, and apply a rule to every weight.
//
// Each block adds up the sums of squares that collect.cu left, which is quicker than a launch to do
// it once. A thread then takes EACH weights, BLOCK apart, and loads them all before it computes.
#include "common.cuh"

// A rule is made once a thread, from the rate and the count of steps. `change` updates one weight's
// moments, and returns what to take from the weight.
#if defined(SGD_RULE)

struct Rule {
  real lr;
  __device__ Rule(real lr, long long) : lr(lr) {}
  __device__ real change(real grad, real* moments) const {
    if (MOMENTS == 0) return lr * grad;
    real& velocity = moments[0];
    velocity = real(MOMENTUM) * velocity + grad;
    return lr * velocity;
  }
};

#elif defined(RMSPROP_RULE)

struct Rule {
  real lr;
  __device__ Rule(real lr, long long) : lr(lr) {}
  __device__ real change(real grad, real* moments) const {
    real &square = moments[0], &mean = moments[1];
    square = real(ALPHA) * square + real(1 - ALPHA) * grad * grad;
    real variance = square;
    if (CENTERED) {
      mean = real(ALPHA) * mean + real(1 - ALPHA) * grad;
      variance -= mean * mean;
      if (variance < 0) variance = 0;
    }
    return lr * grad / (EPS_INSIDE_ROOT ? sqrt(variance + real(EPS)) : sqrt(variance) + real(EPS));
  }
};

#elif defined(ADAM_RULE)

struct Rule {
  real rate, root_scale;
  // 1 - beta^t as -expm1(t log beta), which keeps its digits in float32 when beta is near 1.
  __device__ Rule(real lr, long long steps)
      : rate(lr / -expm1(steps * real(LOG_BETA1))), root_scale(1 / sqrt(-expm1(steps * real(LOG_BETA2)))) {}
  __device__ real change(real grad, real* moments) const {
    real &mean = moments[0], &square = moments[1];
    mean = real(BETA1) * mean + real(1 - BETA1) * grad;
    square = real(BETA2) * square + real(1 - BETA2) * grad * grad;
    return rate * mean / (sqrt(square) * root_scale + real(EPS));
  }
};

#endif

constexpr int MOST_MOMENTS = 2;

extern "C" __global__ void update(real* __restrict__ weights, const real* __restrict__ grads,
                                  real* __restrict__ moments, const real* __restrict__ squares,
                                  const long long* __restrict__ steps, const real* __restrict__ lr,
                                  real max_norm) {
  const long long first = (long long)blockIdx.x * BLOCK * EACH + threadIdx.x;
  real weight[EACH], grad[EACH], moment[EACH][MOST_MOMENTS];
  #pragma unroll
  for (int turn = 0; turn < EACH; turn++) {
    const long long i = first + turn * BLOCK;
    if (i >= SIZE) continue;
    weight[turn] = weights[i], grad[turn] = grads[i];
    for (int m = 0; m < MOMENTS; m++) moment[turn][m] = moments[m * (long long)SIZE + i];
  }

  real sum = 0;
  for (int i = threadIdx.x; i < SQUARES; i += BLOCK) sum += squares[i];
  const real norm = sqrt(block_sum(sum)), scale = norm > max_norm ? max_norm / norm : 1;
  const Rule rule(*lr, *steps);

  #pragma unroll
  for (int turn = 0; turn < EACH; turn++) {
    const long long i = first + turn * BLOCK;
    if (i >= SIZE) continue;
    weights[i] = weight[turn] - rule.change(scale * grad[turn], moment[turn]);
    for (int m = 0; m < MOMENTS; m++) moments[m * (long long)SIZE + i] = moment[turn][m];
  }
}
