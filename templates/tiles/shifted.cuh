//--- shift_down
// Drops the first `shift` % kUnit bytes of some words, which are whole elements of kSize bytes. This is how a vector
// at any address is made from the aligned accesses that cover it, and the reverse. With kSpare, so many of the last
// words are not wanted.
template <int kSize, int kUnit, int kSpare = 0, int kWords>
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
    for (int i = 0; i < kWords - kSpare; ++i) {
      words[i] = __funnelshift_r(words[i], words[i + (i + 1 < kWords)], 8 * shift);
    }
  }
}

//--- window: Bits, shift_down, <cstring>
// The kBytes that start `shift` bytes into `low`, and go on into `high`.
template <int kSize, int kBytes>
__device__ __forceinline__ Bits<kBytes> window(Bits<kBytes> low, Bits<kBytes> high, int shift) {
  uint32_t words[kBytes / 2];
  memcpy(&words[0], &low, kBytes);
  memcpy(&words[kBytes / 4], &high, kBytes);
  shift_down<kSize, kBytes, kBytes / 4>(words, shift);
  memcpy(&low, words, kBytes);
  return low;
}

//--- covering_words
// The words of the aligned accesses of kUnit bytes that cover kCount elements, wherever those start.
template <typename T, int kCount, int kUnit>
constexpr int covering_words = ((kCount - 1) * sizeof(T) + 2 * kUnit - 1) / kUnit * kUnit / 4;

//--- read_shifted: Vector, shared_array, covering_words, Bits, ld_shared, shift_down, <cstring>
// Loads kCount elements from any address in shared memory, by aligned accesses of kUnit bytes. It may read as far as
// the end of the access after the last that holds any.
template <typename T, int kCount, int kUnit>
__device__ __forceinline__ Vector<T, kCount> read_shifted(uint32_t from) {
  Vector<T, kCount> vector;
  if constexpr (kUnit < 4) {
    #pragma unroll
    for (int e = 0; e < kCount; ++e) vector.at[e] = shared_array<T>(from)[e];
  } else {
    uint32_t words[covering_words<T, kCount, kUnit>];
    #pragma unroll
    for (int at = 0; at < sizeof(words); at += kUnit) {
      const Bits<kUnit> bits = ld_shared<kUnit>(from / kUnit * kUnit + at);
      memcpy(&words[at / 4], &bits, kUnit);
    }
    shift_down<sizeof(T), kUnit, (sizeof(words) - sizeof(vector)) / 4>(words, from);
    memcpy(&vector, words, sizeof(vector));
  }
  return vector;
}

//--- load_shifted: Vector, covering_words, Bits, ld_global, shift_down, load_vector, Access, <cstring>
// Like load_vector, at any address. The vector starts at `place` in a row of `length` elements, near whose ends it is
// loaded element by element. Neighbouring threads' accesses overlap, and the cache serves the second.
template <typename A, int kCount, typename At, typename Inside, typename T = typename A::Element>
__device__ __forceinline__ Vector<T, kCount> load_shifted(At at, Inside inside, int across, int along, int64_t place,
                                                          int64_t length) {
  Vector<T, kCount> vector;
  uint32_t words[covering_words<T, kCount, A::kBytes>] = {};  // The two ways meet in whole words.
  const bool has_margins = place >= A::kWidth && place + kCount + A::kWidth <= length;
  if (has_margins && inside(across, along) && inside(across, along + kCount - 1)) {
    const uintptr_t from = uintptr_t(at(across, along));
    #pragma unroll
    for (int n = 0; n < sizeof(words); n += A::kBytes) {
      const Bits<A::kBytes> bits = ld_global<A::kBytes>(reinterpret_cast<void *>(from / A::kBytes * A::kBytes + n));
      memcpy(&words[n / 4], &bits, A::kBytes);
    }
    shift_down<sizeof(T), A::kBytes>(words, from);
  } else if (place < length) {
    vector = load_vector<Access<T, 1>, kCount>(at, inside, across, along);
    memcpy(words, &vector, sizeof(vector));
  }
  memcpy(&vector, words, sizeof(vector));
  return vector;
}
