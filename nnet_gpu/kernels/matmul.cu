// c = a b for a stack of matrices, one a slice. The tiling is in gemm.cuh.
#include "common.cuh"
#include "operands.cuh"

struct Problem : Operands {
  static constexpr bool A_ALONG_K = true, B_ALONG_K = false;
  static constexpr int A_RUN = run_along(K), B_RUN = run_along(N);

  __device__ Source a_at(unsigned m, unsigned k) const { return {a + ((offset_t)slice * M + m) * K + k}; }
  __device__ Source b_at(unsigned k, unsigned n) const { return {b + ((offset_t)slice * K + k) * N + n}; }
  __device__ void store(unsigned m, unsigned n, real sum) const { c[((offset_t)slice * M + m) * N + n] = sum; }
};

#include "gemm.cuh"
