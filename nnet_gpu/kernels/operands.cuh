// What a `Problem` of gemm.cuh works on. Those that a problem does not use are null.
struct Operands {
  const real *a, *b, *bias, *gate;
  real *c, *bias_grad;
  unsigned slice;
};

// Where a value of A or B lies. One that does not exist, as in the padding, counts as zero.
struct Source {
  const real* address;
  bool exists = true;
};

// How many neighbours one copy may take, along an axis of `size` values.
__device__ constexpr int run_along(long long size) {
  return size % (16 / sizeof(real)) == 0 ? 16 / sizeof(real) : 1;
}
