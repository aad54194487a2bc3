// A convolution and its two gradients, each as a matrix product. The tiling is in gemm.cuh.
//
//   x (images, Z, Y, X, CHANNELS)    w (FILTERS, taps, CHANNELS)    y (images, Z, Y, X, FILTERS)
//
//                 m               n                k
//   Forward       output pixel    filter           tap, channel     y  = patches of x  times  w
//   WeightGrad    filter          tap, channel     output pixel     dw = dy  times  patches of x
//   InputGrad     input pixel     channel          tap, filter      dx = patches of dy  times  w
//
// A dense layer is the case in which every spatial axis has size 1.
#include "common.cuh"
#include "geometry.cuh"
#include "operands.cuh"

constexpr int PATCH = Z::TAPS * Y::TAPS * X::TAPS * CHANNELS;

// The element of x that one output pixel multiplies by one element of a filter.
__device__ __forceinline__ Source in_patch(const real* x, unsigned pixel, unsigned element) {
  const Point in = input_of(Outputs::point(pixel), Taps::point(element / CHANNELS));
  return {x + (Inputs::flat(in) * CHANNELS + element % CHANNELS), !is_padding(in)};
}

// a = x, b = w, c = y
struct Forward : Operands {
  static constexpr bool A_ALONG_K = true, B_ALONG_K = true;
  static constexpr int A_RUN = run_along(CHANNELS), B_RUN = run_along(PATCH);

  __device__ Source a_at(unsigned m, unsigned k) const { return in_patch(a, m, k); }
  __device__ Source b_at(unsigned k, unsigned n) const { return {b + ((offset_t)n * PATCH + k)}; }
  __device__ void store(unsigned m, unsigned n, real sum) const {
    if (bias) sum += bias[n];
    c[(offset_t)m * FILTERS + n] = RELU && sum < 0 ? 0 : sum;
  }
};

// Each patch is read as if it ended in a 1, so the same product gives the bias's gradient too.
__device__ Pack<real, 16 / sizeof(real)> one = {{1}};

// a = dy, b = x, c = dw
struct WeightGrad : Operands {
  static constexpr bool A_ALONG_K = false, B_ALONG_K = false;
  static constexpr int A_RUN = run_along(FILTERS), B_RUN = run_along(CHANNELS);

  __device__ Source a_at(unsigned m, unsigned k) const { return {a + ((offset_t)k * FILTERS + m)}; }
  __device__ Source b_at(unsigned k, unsigned n) const { return n < PATCH ? in_patch(b, k, n) : Source{one.values}; }
  __device__ void store(unsigned m, unsigned n, real sum) const {
    if (n < PATCH) c[(offset_t)m * PATCH + n] = sum;
    else bias_grad[m] = sum;
  }
};

// a = dy, b = w, c = dx. Each phase is a slice, so no work goes into taps that miss.
// If x came out of a ReLU it is the gate, and this is that ReLU's backward pass too.
struct InputGrad : Operands {
  static constexpr bool A_ALONG_K = true, B_ALONG_K = false;
  static constexpr int A_RUN = run_along(FILTERS), B_RUN = run_along(CHANNELS);
  using PhaseInputs = Grid<Z::INPUTS_A_PHASE, Y::INPUTS_A_PHASE, X::INPUTS_A_PHASE>;
  using PhaseTaps = Grid<Z::TAPS_A_PHASE, Y::TAPS_A_PHASE, X::TAPS_A_PHASE>;

  Point phases = Grid<Z::STRIDE, Y::STRIDE, X::STRIDE>::point(slice);
  Z::Phase z{phases.z};
  Y::Phase y{phases.y};
  X::Phase x{phases.x};

  __device__ static bool is_tap(Point tap) { return (Z::EVEN && Y::EVEN && X::EVEN) || Taps::holds(tap); }
  __device__ Point tap_of(unsigned k, int outer) const {
    const Point j = PhaseTaps::point(k / FILTERS);
    return {outer, z.tap(j.z), y.tap(j.y), x.tap(j.x)};
  }
  __device__ Source a_at(unsigned m, unsigned k) const {
    const Point i = PhaseInputs::point(m), j = PhaseTaps::point(k / FILTERS);
    const Point out{i.outer, z.output(i.z, j.z), y.output(i.y, j.y), x.output(i.x, j.x)};
    return {a + (Outputs::flat(out) * FILTERS + k % FILTERS), Outputs::holds(out) && is_tap(tap_of(k, 0))};
  }
  __device__ Source b_at(unsigned k, unsigned n) const {
    const Point tap = tap_of(k, k % FILTERS);
    return {b + (Taps::flat(tap) * CHANNELS + n), is_tap(tap)};
  }
  __device__ void store(unsigned m, unsigned n, real sum) const {
    const Point i = PhaseInputs::point(m), in{i.outer, z.input(i.z), y.input(i.y), x.input(i.x)};
    const offset_t at = Inputs::flat(in) * CHANNELS + n;
    if (Inputs::holds(in)) c[at] = gate ? sum * (gate[at] > 0) : sum;
  }
};

using Problem = PASS;
#include "gemm.cuh"
