// How a window slides over an image, as in geometry.py.
//
// There are always three spatial axes. Those that a layer lacks have size 1 and compile to nothing.

__device__ constexpr int gcd(int a, int b) { return b == 0 ? a : gcd(b, a % b); }

template <int INPUTS_, int TAPS_, int STRIDE_, int DILATION, int BEFORE, int OUTPUTS_> struct Axis {
  static constexpr int INPUTS = INPUTS_, TAPS = TAPS_, STRIDE = STRIDE_, OUTPUTS = OUTPUTS_;
  static constexpr bool PADDED = BEFORE > 0 || (OUTPUTS - 1) * STRIDE + (TAPS - 1) * DILATION >= INPUTS;

  __device__ static int input_of(int output, int tap) { return output * STRIDE + tap * DILATION - BEFORE; }
  __device__ static bool is_padding(int input) { return PADDED && (unsigned)input >= INPUTS; }
  // The output that meets an input at this tap. Where there is none, a number that is out of range.
  __device__ static int output_of(int input, int tap) {
    const int reach = input + BEFORE - tap * DILATION;
    return reach % STRIDE == 0 ? reach / STRIDE : -1;
  }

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

// The input that one output meets at one tap.
__device__ inline Point input_of(Point out, Point tap) {
  return {out.outer, Z::input_of(out.z, tap.z), Y::input_of(out.y, tap.y), X::input_of(out.x, tap.x)};
}

__device__ inline bool is_padding(Point in) { return Z::is_padding(in.z) || Y::is_padding(in.y) || X::is_padding(in.x); }
