// A sum tree in one array. The children of node n are FAN * n + 1 to FAN * n + FAN.
//
//   0 | 1 .. FAN | FAN + 1 .. | ... | FIRST_LEAF ..
//
// A thread takes one item, and adds children from left to right, just as the NumPy twins do.
#include "common.cuh"

__device__ inline bool is_number(float x) { return x - x == 0; }

// One block, so that a barrier parts each level from the one above it.
extern "C" __global__ void assign(double* nodes, double* largest, const unsigned long long* __restrict__ slots,
                                  const float* __restrict__ priorities, int count) {
  for (int i = threadIdx.x; i < count; i += BLOCK) {
    bool counts = is_number(priorities[i]);
    for (int later = i + 1; later < count; later++)
      counts &= slots[later] != slots[i] || !is_number(priorities[later]);
    if (counts) nodes[FIRST_LEAF + slots[i]] = priorities[i];
  }
  if (threadIdx.x == BLOCK - 1) {
    double most = *largest;
    for (int i = 0; i < count; i++)
      if (is_number(priorities[i]) && priorities[i] > most) most = priorities[i];
    *largest = most;
  }
  for (int level = 1; level <= DEPTH; level++) {
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += BLOCK) {
      long long node = FIRST_LEAF + slots[i];
      for (int up = 0; up < level; up++) node = (node - 1) / FAN;
      double sum = 0;
      for (int child = 1; child <= FAN; child++) sum += nodes[FAN * node + child];
      nodes[node] = sum;  // Threads that share a node write the same number.
    }
  }
}

extern "C" __global__ void find(const double* __restrict__ nodes, const unsigned long long* __restrict__ bits,
                                unsigned long long* __restrict__ slots, float* __restrict__ priorities, int count) {
  const long long i = thread_index();
  if (i >= count) return;
  double wanted = (i + double(bits[i] >> 11) / double(1ull << 53)) / count * nodes[0];
  long long node = 0;
  for (int level = 0; level < DEPTH; level++) {
    const long long first = FAN * node + 1;
    double before = 0, passed = 0;
    for (int child = 0; child < FAN; child++) {
      if (nodes[first + child] > 0 && before <= wanted) node = first + child, passed = before;
      before += nodes[first + child];
    }
    wanted -= passed;
  }
  slots[i] = node - FIRST_LEAF;
  priorities[i] = nodes[node];
}
