// The maximum or the mean of each window, and their gradients. A thread takes one channel of one
// pixel: of the output going forward, and of the input going back, so that nothing needs atomics.
#include "common.cuh"
#include "geometry.cuh"

constexpr int WINDOW = Z::TAPS * Y::TAPS * X::TAPS;

// `winners` gets the tap of each window's first maximum. A NaN beats any number.
extern "C" __global__ void pool(const real* __restrict__ x, real* __restrict__ y,
                                int* __restrict__ winners, long long count) {
  if (thread_index() >= count) return;
  const offset_t at = thread_index();
  const Point out = Outputs::point(at / CHANNELS);
  real result = 0;
  int winner = -1;
  for (int tap = 0; tap < WINDOW; tap++) {
    const Point in = input_of(out, Taps::point(tap));
    if (is_padding(in)) continue;
    const real value = x[Inputs::flat(in) * CHANNELS + at % CHANNELS];
    if (!MAXIMUM) result += value;
    else if (winner < 0 || value > result || value != value) result = value, winner = tap;
  }
  y[at] = MAXIMUM ? result : result / WINDOW;
  if (MAXIMUM) winners[at] = winner;
}

extern "C" __global__ void pool_grad(const real* __restrict__ grad, const int* __restrict__ winners,
                                     real* __restrict__ x_grad, long long count) {
  if (thread_index() >= count) return;
  const offset_t at = thread_index();
  const Point in = Inputs::point(at / CHANNELS);
  real sum = 0;
  for (int tap = 0; tap < WINDOW; tap++) {
    const Point t = Taps::point(tap);
    const Point out{in.outer, Z::output_of(in.z, t.z), Y::output_of(in.y, t.y), X::output_of(in.x, t.x)};
    if (!Outputs::holds(out)) continue;
    const offset_t from = Outputs::flat(out) * CHANNELS + at % CHANNELS;
    if (!MAXIMUM || winners[from] == tap) sum += grad[from];
  }
  x_grad[at] = MAXIMUM ? sum : sum / WINDOW;
}
