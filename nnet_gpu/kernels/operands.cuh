// What a `Problem` of gemm.cuh works on. Those that a problem does not use are null.
struct Operands {
  const real *a, *b, *bias;
  real *c, *bias_grad;
  unsigned slice;
};

// How many neighbours one copy may take, along an axis of `size` values.
__device__ constexpr int run_along(long long size) {
  return size % (16 / sizeof(real)) == 0 ? 16 / sizeof(real) : 1;
}
