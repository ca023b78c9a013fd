//--- Paired
// Neighbouring elements of 16 bits, two to a word, so that one instruction serves both.
template <typename T, int kCount> struct Paired { uint32_t word[(kCount + 1) / 2]; };

//--- paired: Vector, Paired, <cstring>, <type_traits>
// Bytes are widened, which leaves room for their sums.
template <typename T, int kCount>
__device__ __forceinline__ auto paired(const Vector<T, kCount> &vector) {
  Paired<std::conditional_t<sizeof(T) == 1, uint16_t, T>, kCount> pairs;
  uint32_t words[(sizeof(vector) + 3) / 4] = {};
  memcpy(words, &vector, sizeof(vector));
  #pragma unroll
  for (int n = 0; 2 * n < kCount; ++n) {
    pairs.word[n] = sizeof(T) == 1 ? __byte_perm(words[n / 2], 0, n % 2 ? 0x4342 : 0x4140) : words[n];
  }
  return pairs;
}

//--- unpair: Paired, <cstring>
// The first elements, which fit in a To.
template <typename T, int kCount, typename To, int kWanted>
__device__ __forceinline__ void unpair(Paired<T, kCount> pairs, To (&vector)[kWanted]) {
  static_assert(kWanted <= kCount && sizeof(vector) % 4 == 0);
  #pragma unroll
  for (int n = 0; sizeof(To) == 1 && 4 * n < kWanted; ++n) {
    pairs.word[n] = __byte_perm(pairs.word[2 * n], pairs.word[2 * n + 1], 0x6420);
  }
  memcpy(vector, pairs.word, sizeof(vector));
}

//--- part_of: Paired
// kWanted elements, from the kFirst.
template <int kFirst, int kWanted, typename T, int kCount>
__device__ __forceinline__ Paired<T, kWanted> part_of(Paired<T, kCount> pairs) {
  static_assert(kFirst + kWanted <= kCount && kWanted % 2 == 0);
  Paired<T, kWanted> part;
  const uint32_t *const from = &pairs.word[kFirst / 2];
  #pragma unroll
  for (int n = 0; 2 * n < kWanted; ++n) part.word[n] = kFirst % 2 ? __byte_perm(from[n], from[n + 1], 0x5432) : from[n];
  return part;
}

//--- each_pair: Paired, lesser
// As far as the shorter goes.
template <typename T, int kA, int kB, typename Combine>
__device__ __forceinline__ auto each_pair(Paired<T, kA> a, Paired<T, kB> b, Combine combine) {
  Paired<T, lesser(kA, kB)> result;
  #pragma unroll
  for (int n = 0; 2 * n < lesser(kA, kB); ++n) result.word[n] = combine(a.word[n], b.word[n]);
  return result;
}

//--- paired_sum: Paired, each_pair
// Of integers whose sums fit in 16 bits, so that none carries into its neighbour.
template <int kA, int kB>
__device__ __forceinline__ auto paired_sum(Paired<uint16_t, kA> a, Paired<uint16_t, kB> b) {
  return each_pair(a, b, [](uint32_t x, uint32_t y) { return x + y; });
}

//--- paired_max: Paired, each_pair
// NaN wins. Integers below 0x7c00 are in the order of the f16 that have their bits.
template <typename T, int kA, int kB>
__device__ __forceinline__ auto paired_max(Paired<T, kA> a, Paired<T, kB> b) {
  return each_pair(a, b, [](uint32_t x, uint32_t y) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
  });
}

//--- paired_min: Paired, each_pair
// NaN wins. Integers below 0x7c00 are in the order of the f16 that have their bits.
template <typename T, int kA, int kB>
__device__ __forceinline__ auto paired_min(Paired<T, kA> a, Paired<T, kB> b) {
  return each_pair(a, b, [](uint32_t x, uint32_t y) {
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
  });
}

//--- unpair_quotients: Paired, ceil_div, unpair
// The integers nearest to the first elements over kDivisor, which fit in bytes. An odd divisor leaves no ties. Its
// reciprocal has 24 bits after the point, and rounding that up adds under 2^-8 to a quotient: less than 1 / kDivisor.
template <int kDivisor, int kCount, int kWanted>
__device__ __forceinline__ void unpair_quotients(Paired<uint16_t, kCount> dividends, uint8_t (&vector)[kWanted]) {
  static_assert(kDivisor % 2 == 1 && kDivisor < 256);
  constexpr uint32_t kReciprocal = ceil_div(1 << 24, kDivisor), kHalf = kDivisor / 2 * kReciprocal;
  #pragma unroll
  for (uint32_t &word : dividends.word) {  // Each quotient is the top byte of a product.
    word = __byte_perm((word & 0xffff) * kReciprocal + kHalf, (word >> 16) * kReciprocal + kHalf, 0x7733);
  }
  unpair(dividends, vector);
}
