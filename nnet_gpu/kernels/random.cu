// SplitMix64 (Steele, Lea and Flood, 2014), whose n-th number needs nothing but the key and n.
// A thread takes one number.
#include "common.cuh"

using u64 = unsigned long long;

extern "C" __global__ void draw_bits(u64* key_and_count, u64* bits, long long count) {
  const long long i = thread_index();
  if (i < count) {
    u64 z = key_and_count[0] + (key_and_count[1] + i + 1) * 0x9e3779b97f4a7c15ull;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    bits[i] = z ^ z >> 31;
  }
  // Only a lone block can know that everyone has read the count. With more, the caller moves it on.
  __syncthreads();
  if (gridDim.x == 1 && i == 0) key_and_count[1] += count;
}
