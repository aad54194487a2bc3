// SplitMix64 (Steele, Lea and Flood, 2014), whose n-th number needs nothing but the key and n.

using u64 = unsigned long long;

// The i-th of the numbers that have not been drawn yet.
__device__ inline u64 upcoming_bits(const u64* key_and_count, long long i) {
  u64 z = key_and_count[0] + (key_and_count[1] + i + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  return z ^ z >> 31;
}
