//--- Divisor
// Divides by a number that is known only at launch, with a multiplication whose estimate is at most one
// too low. Dividends are not negative.
class Divisor {
 public:
  explicit Divisor(int64_t value) : value_(value), inverse_(UINT64_MAX / uint64_t(value > 0 ? value : 1)) {}

  template <typename T>
  __device__ friend T operator/(T dividend, const Divisor &by) {
    const T estimate = sizeof(T) == 4 ? __umulhi(dividend, by.inverse_ >> 32) : __umul64hi(dividend, by.inverse_);
    return estimate + (dividend - estimate * T(by.value_) >= by.value_);
  }

  template <typename T>
  __device__ friend T operator%(T dividend, const Divisor &by) {
    return dividend - dividend / by * T(by.value_);
  }

 private:
  int64_t value_;
  uint64_t inverse_;
};

//--- lesser
template <typename A, typename B> __host__ __device__ constexpr auto lesser(A a, B b) { return a < b ? a : b; }

//--- greater
template <typename A, typename B> __host__ __device__ constexpr auto greater(A a, B b) { return a < b ? b : a; }

//--- ceil_div
template <typename A, typename B> __host__ __device__ constexpr auto ceil_div(A a, B b) { return (a + b - 1) / b; }

//--- where: <type_traits>
// This, `both` and `either` have no branch. On many unrolled copies of ?: or &&, nvcc can take many minutes.
template <typename A, typename B>
__device__ __forceinline__ std::common_type_t<A, B> where(bool condition, A a, B b) { return condition ? a : b; }

//--- both
__device__ __forceinline__ bool both(bool a, bool b) { return a & b; }

//--- either
__device__ __forceinline__ bool either(bool a, bool b) { return a | b; }

//--- minimum: <type_traits>
// As in NumPy, NaN wins.
template <typename T>
__device__ __forceinline__ T minimum(T a, T b) {
  if constexpr (std::is_same_v<T, float>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else {
    return a < b || a != a ? a : b;
  }
}

//--- maximum: <type_traits>
// As in NumPy, NaN wins.
template <typename T>
__device__ __forceinline__ T maximum(T a, T b) {
  if constexpr (std::is_same_v<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else {
    return a > b || a != a ? a : b;
  }
}

//--- clamp: minimum, maximum
template <typename T>
__device__ __forceinline__ T clamp(T x, T low, T high) { return minimum(maximum(x, low), high); }

//--- mul
// Rounded, whatever -fmad says: the only multiply-adds are those that are written as fma.
template <typename T>
__device__ __forceinline__ T mul(T a, T b) {
  if constexpr (sizeof(T) == 4) return __fmul_rn(a, b);
  else return __dmul_rn(a, b);
}

//--- add
// Unlike +, it is never fused with a product that ends an operand, as one ends CUDA's exp.
template <typename T>
__device__ __forceinline__ T add(T a, T b) {
  if constexpr (sizeof(T) == 4) return __fadd_rn(a, b);
  else return __dadd_rn(a, b);
}

//--- sub
// Unlike -, it is never fused with a product that ends an operand, as one ends CUDA's exp.
template <typename T>
__device__ __forceinline__ T sub(T a, T b) {
  if constexpr (sizeof(T) == 4) return __fsub_rn(a, b);
  else return __dsub_rn(a, b);
}

//--- high_part
// The nearest finite number with 10 bits of fraction. For an infinity or NaN it is 1 with the same sign; so that goes
// to the low part, which is never multiplied by another low part that may be zero.
__device__ __forceinline__ float high_part(float x) {
  const float binade = __uint_as_float(__float_as_uint(x) & 0xff800000);
  const float beyond = __fmaf_rz(binade, 0x1p-11f, x);  // By half a unit. Rounding toward zero cannot overflow.
  const float nearest = __uint_as_float(__float_as_uint(beyond) & 0xffffe000);
  return fabsf(x) < INFINITY ? nearest : copysignf(1.0f, x);
}

//--- relu: maximum
template <typename T>
__device__ __forceinline__ T relu(T x) { return maximum(x, T(0)); }

//--- floor_remainder
// NumPy's % of integers: it has the divisor's sign, and is 0 for a divisor of 0.
template <typename A, typename B>
__host__ __device__ __forceinline__ auto floor_remainder(A a, B b) {
  const decltype(a + b) rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

//--- floor_divide
// NumPy's // of integers: it rounds down, and is 0 for a divisor of 0.
template <typename A, typename B>
__host__ __device__ __forceinline__ auto floor_divide(A a, B b) {
  using T = decltype(a + b);
  if (b == 0 || b == -1) return T(uint64_t(a) * uint64_t(b));
  return T(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}

//--- float_remainder: add
// NumPy's %: it has the divisor's sign.
template <typename T>
__device__ __forceinline__ T float_remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? copysign(rest, b) : (rest < 0) != (b < 0) ? add(rest, b) : rest;
}

//--- float_floor_divide: sub
// NumPy's //: it rounds down.
template <typename T>
__device__ __forceinline__ T float_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  const T whole = sub(sub(a, rest) / b, T(rest != 0 && (rest < 0) != (b < 0)));
  const T below = floor(whole);  // The division may have missed a whole number by a rounding.
  return whole == 0 ? copysign(T(0), a / b) : below + T(whole - below > T(0.5));
}

//--- shift_left: <type_traits>
// A count that is negative, or the width or more, shifts every bit out.
template <typename T>
__device__ __forceinline__ T shift_left(T a, T count) {
  using Unsigned = std::make_unsigned_t<T>;
  return Unsigned(count) < 8 * sizeof(T) ? T(Unsigned(a) << count) : 0;
}

//--- shift_right: lesser, <type_traits>
// A count that is negative, or the width or more, leaves only the sign.
template <typename T>
__device__ __forceinline__ T shift_right(T a, T count) {
  using Unsigned = std::make_unsigned_t<T>;
  return a >> lesser(Unsigned(count), Unsigned(8 * sizeof(T) - 1));
}

//--- integer_power: <type_traits>
// By squaring. The exponent is not negative, and the result may wrap round.
template <typename T>
__device__ __forceinline__ T integer_power(T base, T exponent) {
  std::make_unsigned_t<T> power = 1, square = base;
  for (; exponent > 0; exponent >>= 1, square *= square) power *= exponent & 1 ? square : 1;
  return T(power);
}

//--- signum
// As in NumPy, NaN stays NaN.
template <typename T>
__device__ __forceinline__ T signum(T x) { return x != x ? x : T((x > 0) - (x < 0)); }

//--- saturate: lesser, greater, <type_traits>
// The nearest value that a To can hold.
template <typename To, typename From>
__device__ __forceinline__ To saturate(From x) {
  constexpr uint64_t kHighest = UINT64_MAX >> (64 - 8 * sizeof(To) + std::is_signed_v<To>);
  if constexpr (std::is_unsigned_v<From>) {
    return To(lesser(x, kHighest));
  } else if constexpr (sizeof(To) >= sizeof(From)) {
    return To(std::is_signed_v<To> ? x : greater(x, 0));
  } else {
    return To(lesser(greater(x, std::is_signed_v<To> ? -From(kHighest) - 1 : 0), From(kHighest)));
  }
}

//--- round_to: saturate, <type_traits>
// The nearest integer that a To can hold, or 0 for NaN.
template <typename To, typename From>
__device__ __forceinline__ To round_to(From x) {
  if constexpr (std::is_same_v<From, float> && sizeof(To) == 1) {
    int nearest;
    if constexpr (std::is_signed_v<To>) asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(nearest) : "f"(x));
    else asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(nearest) : "f"(x));
    return To(nearest);
  } else if constexpr (std::is_same_v<From, float> && (sizeof(To) < 4 || std::is_same_v<To, int32_t>)) {
    return saturate<To>(__float2int_rn(x));  // Of CUDA's conversions, only those from float to 32 bits or fewer give 0.
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, int64_t>) {
    return x != x ? 0 : __float2ll_rn(x);
  } else if constexpr (std::is_same_v<To, uint64_t>) {
    return x != x ? 0 : __double2ull_rn(x);
  } else {
    return x != x ? 0 : saturate<To>(__double2ll_rn(x));
  }
}

//--- power_of_two: where
// Exact for a whole number, which CUDA does not promise of exp2.
template <typename T>
__device__ __forceinline__ T power_of_two(T x) {
  return where(x == rint(x), ldexp(T(1), int(fmin(fmax(x, T(-1100)), T(1100)))), exp2(x));
}

//--- binary_log: where
// Exact for a power of two, which CUDA does not promise of log2.
template <typename T>
__device__ __forceinline__ T binary_log(T x) {
  int exponent;
  const T fraction = frexp(x, &exponent);
  return where(fraction == T(0.5), T(exponent - 1), log2(x));
}

//--- sigmoid: add
template <typename T>
__device__ __forceinline__ T sigmoid(T x) { return 1 / add(T(1), exp(-x)); }

//--- silu: add
template <typename T>
__device__ __forceinline__ T silu(T x) { return x / add(T(1), exp(-x)); }

//--- gelu: quick_reciprocal, mul, quick_exp2
// In float it is max(x, 0) - a * Phi(-a), where a = |x|. Phi(-a) is exp(-a * a / 2) times a polynomial in
// 1 / (1 + 5 * a / 16), which is fitted for its relative error, and so serves the far tail too.
template <typename T>
__device__ __forceinline__ T gelu(T x) {
  if constexpr (sizeof(T) == 4) {
    const float a = fminf(fabsf(x), 16.0f), t = quick_reciprocal(fmaf(a, 0.3125f, 1.0f));
    float ratio = 0.031176062f;
    ratio = fmaf(ratio, t, -0.11764273f);
    ratio = fmaf(ratio, t, 0.10740922f);
    ratio = fmaf(ratio, t, 0.027490264f);
    ratio = fmaf(ratio, t, 0.08749776f);
    ratio = fmaf(ratio, t, 0.11540494f);
    ratio = fmaf(ratio, t, 0.1239363f);
    ratio = fmaf(ratio, t, 0.124728225f);
    return fmaf(-mul(a, mul(ratio, t)), quick_exp2(mul(mul(a, a), -0.72134752f)), x < 0 ? 0.0f : x);
  } else {
    const T share = mul(T(0.5), erfc(mul(x, T(-0.70710678118654752))));
    return share == 0 ? 0 : mul(x, share);
  }
}

//--- gelu_tanh: mul, sigmoid
// 0.5 * (1 + tanh(u)) is sigmoid(2 * u), which does not cancel.
template <typename T>
__device__ __forceinline__ T gelu_tanh(T x) {
  return mul(x, sigmoid(mul(x, fma(mul(x, x), T(0.071354816272600249), T(1.5957691216057308)))));
}

//--- quick_exp2
__device__ __forceinline__ float quick_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

//--- quick_reciprocal
__device__ __forceinline__ float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

//--- quick_sigmoid: quick_reciprocal, quick_exp2, mul
__device__ __forceinline__ float quick_sigmoid(float x) {
  return quick_reciprocal(1.0f + quick_exp2(mul(-1.442695f, x)));
}

//--- quick_silu: mul, quick_sigmoid
__device__ __forceinline__ float quick_silu(float x) { return mul(x, quick_sigmoid(x)); }

//--- scaled_tanh: quick_exp2, quick_reciprocal, mul, add
// tanh(x * factor), within 2^-21 absolutely.
__device__ __forceinline__ float scaled_tanh(float x, float factor) {
  constexpr float kTwiceLog2e = 2.88539008f;
  return fma(quick_reciprocal(add(quick_exp2(mul(x, mul(factor, kTwiceLog2e))), 1.0f)), -2.0f, 1.0f);
}

//--- quick_tanh: where, scaled_tanh
// Near 0 that cancels, and x itself is the nearer.
__device__ __forceinline__ float quick_tanh(float x) { return where(fabsf(x) < 0x1p-7f, x, scaled_tanh(x, 1.0f)); }

//--- quick_gelu_tanh: mul, quick_reciprocal, quick_exp2
// x * sigmoid(2 * u), with log2(e) folded into the constants of u.
__device__ __forceinline__ float quick_gelu_tanh(float x) {
  return mul(x, quick_reciprocal(1.0f + quick_exp2(mul(x, fmaf(mul(x, x), -0.10294324f, -2.3022082f)))));
}

//--- quick_gelu: quick_exp2, relu
// The erf form, as relu(x) - |x| * Phi(-|x|). A minimax polynomial for log2 Phi keeps the second term
// within 2e-7, and makes it exactly 0 from |x| = 16 on.
__device__ __forceinline__ float quick_gelu(float x) {
  const float a = fminf(fabsf(x), 16.0f);
  float log2_phi = 2.7232867e-5f;
  log2_phi = fmaf(log2_phi, a, -7.164079e-4f);
  log2_phi = fmaf(log2_phi, a, 7.901598e-3f);
  log2_phi = fmaf(log2_phi, a, -5.3125713e-2f);
  log2_phi = fmaf(log2_phi, a, -0.4589911f);
  log2_phi = fmaf(log2_phi, a, -1.1511291f);
  log2_phi = fmaf(log2_phi, a, -1.0f);
  return fmaf(-a, quick_exp2(log2_phi), relu(x));
}

//--- quick_exp: quick_exp2, mul
// Within 2^-16 of the power, or 0 where that is subnormal.
__device__ __forceinline__ float quick_exp(float x) { return quick_exp2(mul(1.442695f, x)); }

//--- quick_divide: where, mul
// Within 2^-22 of the quotient. All but the last two products depend on the divisor alone, which is
// scaled so that its reciprocal is a normal number.
__device__ __forceinline__ float quick_divide(float a, float b) {
  const float scale = where(fabsf(b) < 0x1p-64f, 0x1p32f, where(fabsf(b) > 0x1p64f, 0x1p-32f, 1.0f));
  return mul(mul(a, scale), __frcp_rn(mul(b, scale)));
}
