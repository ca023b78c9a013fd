//--- plus_as_float: Vector, <cstring>
// float(vector.at[e] + addend), for integers of up to 16 bits. The element's bits go under the exponent of 2^23, and a
// subtraction takes that away. Those two instructions run several times as fast as one conversion.
template <int kLowest = 0, typename T, int kCount>
__device__ __forceinline__ float plus_as_float(const Vector<T, kCount> &vector, int e, int addend = 0) {
  constexpr int kInWord = 4 / sizeof(T);
  if constexpr (kCount % kInWord == 0) {
    uint32_t word;
    memcpy(&word, &vector.at[e - e % kInWord], 4);
    word ^= uint32_t(-kLowest) * (kInWord == 4 ? 0x01010101 : 0x00010001);  // Each is then its distance from kLowest.
    const int bytes = kInWord == 4 ? 0x7650 + e % 4 : 0x7610 + e % 2 * 0x22;
    const float above = __uint_as_float(__byte_perm(word, __float_as_uint(0x1p23f), bytes));
    return __fsub_rn(above, float((1 << 23) - kLowest - addend));
  } else {
    return float(vector.at[e] + addend);
  }
}

//--- saturated_word: <type_traits>
// Up to a word of integers of kBits each: the nearest to these floats or ints, the first lowest, and 0 for NaN.
template <int kBits, bool kSigned, int kCount, typename From>
__device__ __forceinline__ uint32_t saturated_word(const From *values) {
  const auto whole = [&](int e) -> int {
    if constexpr (std::is_same_v<From, float>) return e < kCount ? __float2int_rn(values[e]) : 0;
    else return e < kCount ? values[e] : 0;
  };
  uint32_t word = 0;
  #pragma unroll
  for (int e = (kCount - 1) / 2 * 2; e >= 0; e -= 2) {  // Each pair is shifted in from below.
    const int a = whole(e + 1), b = whole(e);
    if constexpr (kSigned) asm("cvt.pack.sat.s%3.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(a), "r"(b), "n"(kBits));
    else asm("cvt.pack.sat.u%3.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(a), "r"(b), "n"(kBits));
  }
  return word;
}

//--- saturated_bytes: Vector, saturated_word, lesser, <cstring>, <type_traits>
// Rounds and saturates a vector to integers of a byte, two at a time.
template <typename T, typename From, int kCount>
__device__ __forceinline__ Vector<T, kCount> saturated_bytes(const From (&values)[kCount]) {
  static_assert(kCount < 4 || kCount % 4 == 0);
  uint32_t words[(kCount + 3) / 4];
  #pragma unroll
  for (int e = 0; e < kCount; e += 4) {
    words[e / 4] = saturated_word<8, std::is_signed_v<T>, lesser(kCount, 4)>(&values[e]);
  }
  Vector<T, kCount> vector;
  memcpy(&vector, words, kCount);
  return vector;
}
