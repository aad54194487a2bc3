// As much of CUDA C as our kernels use, for g++. It includes nothing, so that each builds quickly.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx, gridDim;
void __syncthreads();
double exchange_in_warp(double value, int distance);
void queue_copy(void* to, const void* from, int bytes, bool wanted);
void end_copy_group();
void finish_copies(int newest);
void mma_tf32(float* c, const unsigned* a, const unsigned* b);
void mma_bf16(float* c, const unsigned* a, const unsigned* b);
int run_grid(void (*body)(void**), void** args, unsigned blocks, unsigned threads);
}

template <class T> T __shfl_xor_sync(unsigned, T value, int distance) { return exchange_in_warp(value, distance); }
template <int BYTES> void start_copy(void* to, const void* from, bool wanted) { queue_copy(to, from, BYTES, wanted); }
template <int NEWEST> void wait_for_copies() { finish_copies(NEWEST); }

inline void __threadfence() {}
inline unsigned atomicInc(unsigned* counter, unsigned top) {
  const unsigned old = *counter;
  *counter = old >= top ? 0 : old + 1;
  return old;
}

template <class To, class From> To same_bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned to_tf32(float value) { return value != value ? 0x7fffe000u : (__float_as_uint(value) + 0x1000) & ~0x1fffu; }
inline unsigned to_bf16(float value) {
  const unsigned top = __float_as_uint(value) >> 16, rest = __float_as_uint(value) & 0xffff;
  return value != value ? 0x7fff : top + (rest > 0x8000 || (rest == 0x8000 && top % 2));
}
inline unsigned to_bf16_pair(float low, float high) { return to_bf16(low) | to_bf16(high) << 16; }

#define MATH(name)                                                            \
  template <class... Rest> float name(float x, Rest... rest) { return __builtin_##name##f(x, rest...); } \
  template <class... Rest> double name(double x, Rest... rest) { return __builtin_##name(x, rest...); }
MATH(cos) MATH(erf) MATH(exp) MATH(fabs) MATH(floor) MATH(log) MATH(log1p) MATH(pow) MATH(sqrt) MATH(tanh)

template <int... I> struct Sequence {};
template <int N, int... I> struct Count : Count<N - 1, N - 1, I...> {};
template <int... I> struct Count<0, I...> { using type = Sequence<I...>; };

template <class... P, int... I> void unpack(void (*kernel)(P...), void** args, Sequence<I...>) { kernel(*(P*)args[I]...); }
template <class... P> void invoke(void (*kernel)(P...), void** args) { unpack(kernel, args, typename Count<sizeof...(P)>::type{}); }

// A letter for each parameter: read, written, or a number's kind; and then its size.
template <class T> struct Kind { static constexpr char letter = T(0.5) == 0 ? 'i' : 'f', size = sizeof(T); };
template <class T> struct Kind<T*> { static constexpr char letter = 'w', size = 8; };
template <class T> struct Kind<const T*> { static constexpr char letter = 'r', size = 8; };
template <class... P> const char* describe(void (*)(P...)) {
  static const char text[] = {Kind<P>::letter..., ' ', char('0' + Kind<P>::size)..., 0};
  return text;
}
