//--- Code
// A code where it lies in a lane's registers. Only the word is unknown while compiling.
struct Code {
  uint32_t word;
  int number, bit;  // Which word it is, and where in it the code starts.
  // Where lanes have their codes in different bytes, `word` is this shifted down. A permutation needs no such shift.
  uint32_t whole = word, bytes_up = 0;
};

//--- Codes: Code
struct Codes {
  Code low, high;

  // As those of a group's scale are.
  __device__ __forceinline__ bool are_one() const { return low.number == high.number && low.bit == high.bit; }
};

//--- element_of: Code, <cstring>
// A code of kBits on its own.
template <typename T, int kBits>
__device__ __forceinline__ T element_of(Code code) {
  const uint32_t bits = code.word >> code.bit & 0xffffffffu >> (32 - kBits);
  T element;
  memcpy(&element, &bits, sizeof(T));
  return element;
}

//--- small_to_float
// Of an integer under 2^22 in magnitude, without the slow conversion: beside 1.5 * 2^23, a float's last place is 1.
__device__ __forceinline__ float small_to_float(int x) { return __fsub_rn(__int_as_float(0x4b400000 + x), 0x1.8p23f); }

//--- Pair
// Two 16-bit floats in a register, as tensor cores take them. Each operation rounds once, to nearest even.
template <bool kBfloat>
struct Pair {
  static constexpr int kFractionBits = kBfloat ? 7 : 10, kBias = kBfloat ? 127 : 15;
  uint32_t word;

  // Of integers that it holds exactly. It costs nothing where they are known while compiling.
  __device__ static __forceinline__ Pair of(int low, int high) { return {bits_for(low) | bits_for(high) << 16}; }

  __device__ static __forceinline__ Pair rounded(float low, float high) {
    Pair pair;
    if constexpr (kBfloat) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair.word) : "f"(low), "f"(high));
    else asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair.word) : "f"(low), "f"(high));
    return pair;
  }

  // Before sm_90, bf16 has only the multiply-add. Adding -0 changes no product, not even its sign.
  __device__ __forceinline__ Pair operator*(Pair other) const { return multiply_add(*this, other, {0x80008000}); }
  __device__ __forceinline__ Pair operator+(Pair other) const { return multiply_add(other, of(1, 1), *this); }
  __device__ __forceinline__ Pair operator-(Pair other) const { return multiply_add(other, of(-1, -1), *this); }

 private:
  __device__ static __forceinline__ uint32_t bits_for(int x) {
    const uint32_t magnitude = __float_as_uint(float(x < 0 ? -x : x)) - (uint32_t(127 - kBias) << 23);
    return x == 0 ? 0 : (x < 0) << 15 | magnitude >> (23 - kFractionBits);
  }

  __device__ static __forceinline__ Pair multiply_add(Pair a, Pair b, Pair c) {
    Pair d;  // Not in c's register, which may be a constant's, and be set again while a wgmma reads the result.
    if constexpr (kBfloat) asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d.word) : "r"(a.word), "r"(b.word), "r"(c.word));
    else asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d.word) : "r"(a.word), "r"(b.word), "r"(c.word));
    return d;
  }
};

//--- in_halves: Codes, Code
// Brings a code to each half of a word, at most kHighest bits up in it, among other bits. Codes that are 16 bits apart
// need no permutation, and the compiler shares each shift and permutation among all the pairs that need it.
struct InHalves {
  uint32_t word;
  int low, high;  // Where each starts in its half.
};

template <int kHighest, bool kLevel = false>  // With kLevel, both start at the same bit.
__device__ __forceinline__ InHalves in_halves(Codes codes) {
  const auto [low, high] = codes;
  if (const int bit = low.bit % 16; bit == high.bit % 16) {
    const int halves = (low.bit < 16 ? 0x10 : 0x32) | (high.bit < 16 ? 0x5400 : 0x7600);
    const bool are_in_place = low.number == high.number && low.bit < high.bit;
    const uint32_t word = are_in_place ? low.word : __byte_perm(low.word, high.word, halves);
    const int left = bit <= kHighest ? bit : bit % 8 <= kHighest ? bit % 8 : 0;
    return {word >> (bit - left), left, left};
  }
  const auto left = [](Code code) { return !kLevel && code.bit % 8 <= kHighest ? code.bit % 8 : 0; };
  const auto lowered = [&](Code code) { return code.whole >> (code.bit % 8 - left(code)); };
  const auto byte = [](Code code) { return code.bit / 8 + code.bytes_up; };
  return {__byte_perm(lowered(low), lowered(high), byte(low) | (4 + byte(high)) << 8), left(low), left(high)};
}

//--- half_twice
// Spelt like this, it costs nothing: an instruction can take either half of an operand for both.
__device__ __forceinline__ uint32_t half_twice(uint32_t word, bool is_high) {
  if (is_high) asm("{ .reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h}; }" : "+r"(word));
  else asm("{ .reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l}; }" : "+r"(word));
  return word;
}

//--- as_they_are: Codes, half_twice, in_halves
// Two 16-bit floats.
template <typename P>
__device__ __forceinline__ P as_they_are(Codes codes) {
  return {codes.are_one() ? half_twice(codes.low.word, codes.low.bit) : in_halves<0>(codes).word};
}

//--- from_bytes: Byte, Codes, as_halves, as_bfloats
// Two 8-bit numbers, each of which a pair holds exactly.
template <typename P, Byte kByte>
__device__ __forceinline__ P from_bytes(Codes codes) {
  const auto [low, high] = codes;
  const bool are_together = low.number == high.number && high.bit == low.bit + 8;
  const int both = low.bit / 8 | (4 + high.bit / 8) << 4;
  const uint32_t bytes = are_together ? low.word >> low.bit : __byte_perm(low.word, high.word, both);
  return {P::kFractionBits == 7 ? as_bfloats(as_halves<kByte>(bytes)) : as_halves<kByte>(bytes)};
}

//--- masked_xor
// (a & mask) ^ b in one instruction. Given two constants, the compiler would take two.
__device__ __forceinline__ uint32_t masked_xor(uint32_t a, uint32_t mask, uint32_t b) {
  constexpr int kTable = (0xf0 & 0xcc) ^ 0xaa;  // The same function of the three inputs' columns in a truth table.
  asm("lop3.b32 %0, %0, %1, %2, %3;" : "+r"(a) : "r"(mask), "r"(b), "n"(kTable));
  return a;
}

//--- from_integer_bytes: Pair, Codes, in_halves, masked_xor
// Two 8-bit integers as bf16, whose fraction has room for only their low seven bits, beside 128. A signed one's top bit
// makes another 128 into 256, which is then taken away.
template <bool kSigned>
__device__ __forceinline__ Pair<true> from_integer_bytes(Codes codes) {
  using P = Pair<true>;
  const uint32_t word = in_halves<0>(codes).word, base = P::of(128, 128).word, tops = 0x00800080;
  const P low = {masked_xor(word, 0x007f007f, base)}, top = {masked_xor(word, tops, kSigned ? base : base ^ tops)};
  return kSigned ? low - top : low - top + P{base};
}

//--- from_e2m1: Codes, in_halves, masked_xor
// With its exponent and fraction as a pair's lowest and highest, subnormals included, a number lacks only the bias.
template <typename P>
__device__ __forceinline__ P from_e2m1(Codes codes) {
  constexpr int kSign = 12, kMagnitude = P::kFractionBits - 1;  // How far up those bits of a code go.
  constexpr uint32_t kBoth = 0x10001, kSigns = 0x8000 * kBoth, kMagnitudes = (7 << kMagnitude) * kBoth;
  const auto [word, bit, _] = in_halves<4, true>(codes);
  uint32_t fields;
  if constexpr (kMagnitude + 4 <= kSign) {  // Two copies of the code do not overlap, so one product makes both.
    fields = (word & 15 * kBoth << bit) * ((1 << kSign | 1 << kMagnitude) >> bit) & (kSigns | kMagnitudes);
  } else {
    fields = masked_xor(word << (kSign - bit), kSigns, word << (kMagnitude - bit) & kMagnitudes);
  }
  return P{fields} * P{((2 * P::kBias - 1) << P::kFractionBits) * kBoth};
}

//--- biased: Codes, masked_xor, half_twice, in_halves
// Two small integers, each of which is a half of `pair` less a bias that is known while compiling.
template <typename P>
struct Biased {
  P pair;
  int low, high;

  __device__ __forceinline__ P exact() const { return pair - P::of(low, high); }
  __device__ __forceinline__ Biased operator+(int more) const { return {pair, low - more, high - more}; }
  __device__ __forceinline__ Biased operator-(int less) const { return *this + -less; }

  // A zero point takes these biases once for its whole group, and then each pair takes one subtraction.
  __device__ __forceinline__ P operator-(Biased zero) const {
    return pair - (zero.pair + P::of(low - zero.low, high - zero.high));
  }
};

// A code in the fraction of the power of two for which its lowest bit is worth 1 is added to that. Flipping its sign
// bit adds half its range to a signed one.
template <typename P, int kBits, bool kSigned>
__device__ __forceinline__ Biased<P> biased(Codes codes) {
  constexpr uint32_t kOnes = (1 << kBits) - 1;
  const auto bias = [](int bit) { return (1 << (P::kFractionBits - bit)) + (kSigned << (kBits - 1)); };
  if (codes.are_one()) {
    const uint32_t word = masked_xor(codes.low.word >> codes.low.bit, kOnes, P::of(bias(0), 0).word);
    return {{half_twice(word, false)}, bias(0), bias(0)};
  }
  const auto [word, low, high] = in_halves<P::kFractionBits - kBits>(codes);
  const uint32_t mask = kOnes << low | kOnes << (16 + high);
  return {{masked_xor(word, mask, P::of(bias(low), bias(high)).word)}, bias(low), bias(high)};
}
