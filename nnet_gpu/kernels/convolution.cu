// A convolution and its two gradients, each as a matrix product. The tiling is in gemm.cuh.
//
//   x (images, Z, Y, X, CHANNELS)    w (FILTERS, taps, CHANNELS)    y (images, Z, Y, X, FILTERS)
//
//                 m               n                k
//   Forward       output pixel    filter           tap, channel     y  = patches of x  times  w
//   WeightGrad    filter          tap, channel     output pixel     dw = dy  times  patches of x
//   InputGrad     input pixel     channel          tap, filter      dx = patches of dy  times  w
//
// There are always three spatial axes. Those that a layer lacks have size 1 and compile to nothing;
// a dense layer lacks all three.
#include "common.cuh"
#include "operands.cuh"

__device__ constexpr int gcd(int a, int b) { return b == 0 ? a : gcd(b, a % b); }

template <int INPUTS_, int TAPS_, int STRIDE_, int DILATION, int BEFORE, int OUTPUTS_> struct Axis {
  static constexpr int INPUTS = INPUTS_, TAPS = TAPS_, STRIDE = STRIDE_, OUTPUTS = OUTPUTS_;
  static constexpr bool PADDED = BEFORE > 0 || (OUTPUTS - 1) * STRIDE + (TAPS - 1) * DILATION >= INPUTS;

  __device__ static int input_of(int output, int tap) { return output * STRIDE + tap * DILATION - BEFORE; }
  __device__ static bool is_padding(int input) { return PADDED && (unsigned)input >= INPUTS; }

  // With a stride, an input is reached by only some of the taps. Inputs of the same phase, which
  // is the position modulo STRIDE, share them: every TAP_GAP-th from a first one.
  static constexpr int TAP_GAP = STRIDE / gcd(STRIDE, DILATION);
  static constexpr int TAPS_A_PHASE = (TAPS + TAP_GAP - 1) / TAP_GAP;
  static constexpr bool EVEN = TAP_GAP == STRIDE && TAPS % STRIDE == 0;  // No phase has fewer.
  static constexpr int INPUTS_A_PHASE = (INPUTS + STRIDE - 1) / STRIDE;

  struct Phase {
    int phase, first_tap = TAPS, first_output = 0;  // A phase may have no taps at all.

    __device__ Phase(int phase) : phase(phase) {
      for (int tap = 0; tap < TAP_GAP; tap++) {
        const int reach = phase + BEFORE - tap * DILATION;
        if (reach % STRIDE == 0) first_tap = tap, first_output = reach / STRIDE;
      }
    }
    __device__ int input(int i) const { return i * STRIDE + phase; }
    __device__ int tap(int j) const { return first_tap + j * TAP_GAP; }
    __device__ int output(int i, int j) const { return first_output + i - j * (TAP_GAP * DILATION / STRIDE); }
  };
};

using Z = Axis<AXIS_Z>;
using Y = Axis<AXIS_Y>;
using X = Axis<AXIS_X>;
constexpr int PATCH = Z::TAPS * Y::TAPS * X::TAPS * CHANNELS;

struct Point { int outer, z, y, x; };

template <unsigned DEPTH, unsigned HEIGHT, unsigned WIDTH> struct Grid {
  __device__ static Point point(unsigned flat) {
    return {int(flat / (WIDTH * HEIGHT * DEPTH)), int(flat / (WIDTH * HEIGHT) % DEPTH),
            int(flat / WIDTH % HEIGHT), int(flat % WIDTH)};
  }
  __device__ static offset_t flat(Point p) { return (((offset_t)p.outer * DEPTH + p.z) * HEIGHT + p.y) * WIDTH + p.x; }
  __device__ static bool holds(Point p) { return (unsigned)p.z < DEPTH && (unsigned)p.y < HEIGHT && (unsigned)p.x < WIDTH; }
};

using Inputs = Grid<Z::INPUTS, Y::INPUTS, X::INPUTS>;
using Taps = Grid<Z::TAPS, Y::TAPS, X::TAPS>;
using Outputs = Grid<Z::OUTPUTS, Y::OUTPUTS, X::OUTPUTS>;

// The element of x that one output pixel multiplies by one element of a filter.
__device__ __forceinline__ Source in_patch(const real* x, unsigned pixel, unsigned element) {
  const Point out = Outputs::point(pixel), tap = Taps::point(element / CHANNELS);
  const Point in{out.outer, Z::input_of(out.z, tap.z), Y::input_of(out.y, tap.y), X::input_of(out.x, tap.x)};
  const bool padding = Z::is_padding(in.z) || Y::is_padding(in.y) || X::is_padding(in.x);
  return {x + (Inputs::flat(in) * CHANNELS + element % CHANNELS), !padding};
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
    if (Inputs::holds(in)) c[Inputs::flat(in) * CHANNELS + n] = sum;
  }
};

using Problem = PASS;
#include "gemm.cuh"
