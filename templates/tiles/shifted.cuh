//--- shift_down
// Drops the first `shift` % kUnit bytes of some words, which are whole elements of kSize bytes. This is how a vector
// at any address is made from the aligned accesses that cover it, and the reverse.
template <int kSize, int kUnit, int kWords>
__device__ __forceinline__ void shift_down(uint32_t (&words)[kWords], int shift) {
  if constexpr (kUnit > 8) {
    #pragma unroll
    for (int i = 0; i < kWords - 2; ++i) words[i] = shift & 8 ? words[i + 2] : words[i];
  }
  if constexpr (kUnit > 4 && kSize <= 4) {
    #pragma unroll
    for (int i = 0; i < kWords - 1; ++i) words[i] = shift & 4 ? words[i + 1] : words[i];
  }
  if constexpr (kSize < 4) {
    #pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = __funnelshift_r(words[i], words[i + (i + 1 < kWords)], 8 * shift);
  }
}

//--- window: Bits, shift_down, <cstring>
// The kBytes that start `shift` bytes into `low`, and go on into `high`.
template <int kSize, int kBytes>
__device__ __forceinline__ Bits<kBytes> window(Bits<kBytes> low, Bits<kBytes> high, int shift) {
  uint32_t words[kBytes / 2];
  memcpy(&words[0], &low, kBytes);
  memcpy(&words[kBytes / 4], &high, kBytes);
  shift_down<kSize, kBytes>(words, shift);
  memcpy(&low, words, kBytes);
  return low;
}

//--- read_shifted: Vector, shared_array, Bits, ld_shared, shift_down, <cstring>
// Loads kCount elements from any address in shared memory, by aligned accesses of kUnit bytes. It may read as far as
// the end of the access after the last that holds any.
template <typename T, int kCount, int kUnit>
__device__ __forceinline__ Vector<T, kCount> read_shifted(uint32_t from) {
  Vector<T, kCount> vector;
  if constexpr (kUnit < 4) {
    #pragma unroll
    for (int e = 0; e < kCount; ++e) vector.at[e] = shared_array<T>(from)[e];
  } else {
    constexpr int kAccesses = (sizeof(vector) + kUnit - sizeof(T) + kUnit - 1) / kUnit;
    uint32_t words[kAccesses * kUnit / 4];
    #pragma unroll
    for (int n = 0; n < kAccesses; ++n) {
      const Bits<kUnit> bits = ld_shared<kUnit>(from / kUnit * kUnit + n * kUnit);
      memcpy(&words[n * kUnit / 4], &bits, kUnit);
    }
    shift_down<sizeof(T), kUnit>(words, from);
    memcpy(&vector, words, sizeof(vector));
  }
  return vector;
}
