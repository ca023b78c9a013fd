//--- Nibble: round_to, saturate, clamp, <type_traits>
// An integer of four bits. On its own it takes a byte, whose high bits are zero.
template <bool kSigned>
struct Nibble {
  static constexpr int kLowest = kSigned ? -8 : 0, kHighest = kLowest + 15;
  uint8_t code;

  Nibble() = default;

  // The nearest, or 0 for NaN.
  template <typename From>
  __device__ __forceinline__ explicit Nibble(From x) {
    int whole;
    if constexpr (std::is_floating_point_v<From>) whole = round_to<int32_t>(x);
    else whole = saturate<int32_t>(+x);
    code = clamp(whole, kLowest, kHighest) & 15;
  }

  __device__ __forceinline__ operator int() const { return kSigned ? int8_t(code << 4) >> 4 : code; }
};

//--- Int4: Nibble
using Int4 = Nibble<true>;

//--- UInt4: Nibble
using UInt4 = Nibble<false>;

//--- E2M1
// OCP's four-bit float: a sign, and 0, 0.5, 1, 1.5, 2, 3, 4 or 6. On its own it takes a byte, whose high bits are zero.
struct E2M1 {
  uint8_t code;

  E2M1() = default;

  // `word`, with the code that is nearest to x shifted in from below. A tie gives the even code, and NaN gives 0.
  __device__ __forceinline__ static uint32_t shift_into(uint32_t word, float x) {
    float eighth;
    asm("mul.rn.sat.f32 %0, %1, 0f3E000000;" : "=f"(eighth) : "f"(fabsf(x)));  // By 1 / 8. NaN becomes 0.
    // A magnitude's code is the least of 2x, x + 2, x / 2 + 4 and 7. Beside 2^23, each is rounded into the lowest bits.
    const auto line = [&](float slope, float start) { return __fmaf_rn(eighth, 8 * slope, 0x1p23f + start); };
    const float least = fminf(fminf(line(2, 0), line(1, 2)), fminf(line(0.5f, 4), 0x1p23f + 7));
    const uint32_t with_sign = __funnelshift_l(__float_as_uint(x), word, 1);
    return with_sign * 8 + (__float_as_uint(least) - __float_as_uint(0x1p23f));
  }

  __device__ __forceinline__ explicit E2M1(float x) { code = shift_into(0, x); }

  // A float whose last bit says whether any were cut off rounds as the double would.
  __device__ __forceinline__ explicit E2M1(double x) {
    const float cut = __double2float_rz(x);
    *this = E2M1(__uint_as_float(__float_as_uint(cut) | (cut != x)));
  }

  // Its bits go either side of a float's binary point, subnormals too, and a product corrects the exponent's bias.
  __device__ __forceinline__ explicit operator float() const {
    float x = __uint_as_float(int(uint32_t(code) << 28) >> 6 & 0x81c00000);
    asm("mul.rn.f32 %0, %0, %1;" : "+f"(x) : "f"(0x1p126f));  // In C++, -ftz=true would make 0.5 into 0.
    return x;
  }
};

//--- E8M0: <type_traits>
// OCP's scale: 2^(code - 127), or NaN for the code 255.
struct E8M0 {
  uint8_t code;

  E8M0() = default;

  // The least that is not below x, or else the greatest; NaN for a negative.
  template <typename From>
  __device__ __forceinline__ explicit E8M0(From x) {
    float above = x;
    if constexpr (std::is_same_v<From, double>) above = __double2float_ru(x);
    const uint32_t exponent = (__float_as_uint(fminf(above, 0x1p127f)) + 0x7fffff) >> 23;  // Any fraction carries.
    code = !(x >= 0) ? 255 : above <= 0x1p-127f ? 0 : exponent;
  }

  __device__ __forceinline__ explicit operator float() const {
    return __uint_as_float(uint32_t(code) << 23 | (code == 0 || code == 255) << 22);
  }
};
