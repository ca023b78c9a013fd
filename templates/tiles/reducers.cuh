//--- Sum: add, <type_traits>
template <typename T>
struct Sum {
  using State = T;
  __device__ static T identity() { return 0; }
  __device__ static T combine(T a, T b) {
    if constexpr (std::is_integral_v<T>) return T(uint64_t(a) + uint64_t(b));  // Signed overflow is undefined.
    else return add(a, b);
  }
};

//--- Max: maximum, <type_traits>
template <typename T>
struct Max {
  using State = T;
  __device__ static T identity() {
    if constexpr (std::is_integral_v<T>) return T(sizeof(T) == 4 ? INT32_MIN : INT64_MIN);
    else return -T(INFINITY);
  }
  __device__ static T combine(T a, T b) { return maximum(a, b); }
};

//--- Min: minimum, <type_traits>
template <typename T>
struct Min {
  using State = T;
  __device__ static T identity() {
    if constexpr (std::is_integral_v<T>) return T(sizeof(T) == 4 ? INT32_MAX : INT64_MAX);
    else return T(INFINITY);
  }
  __device__ static T combine(T a, T b) { return minimum(a, b); }
};

//--- Partial: where
// One thread's states of kCount neighbouring results. A Reducer has a State, its identity(), and combine(a, b).
template <typename Reducer, int kCount>
struct Partial {
  typename Reducer::State at[kCount];

  __device__ __forceinline__ Partial() {
    #pragma unroll
    for (int e = 0; e < kCount; ++e) at[e] = Reducer::identity();
  }

  // A term past the edge is dropped here, and not when it is loaded: a function of zero need not be zero.
  __device__ __forceinline__ void take(int e, typename Reducer::State term, bool exists = true) {
    at[e] = where(exists, Reducer::combine(at[e], term), at[e]);
  }
};

//--- take_product: Partial, where
// Takes a term of a sum without rounding it first.
template <typename Reducer, int kCount>
__device__ __forceinline__ void take_product(Partial<Reducer, kCount> &total, int e, typename Reducer::State a,
                                             typename Reducer::State b, bool exists = true) {
  total.at[e] = where(exists, fma(a, b, total.at[e]), total.at[e]);
}

//--- reduce_in_pairs: Pair, Vector, <cstring>
// Reduces a vector of 16-bit floats, which `combine` takes two at a time.
template <typename Reducer, typename Pair, typename T, int kCount, typename Combine>
__device__ __forceinline__ float reduce_in_pairs(const Vector<T, kCount> &vector, Combine combine) {
  Pair pairs[kCount / 2];
  memcpy(pairs, &vector, sizeof(vector));
  #pragma unroll
  for (int e = 1; e < kCount / 2; ++e) pairs[0] = combine(pairs[0], pairs[e]);
  return Reducer::combine(__low2float(pairs[0]), __high2float(pairs[0]));
}

//--- to_held_float: Vector, <cstring>
// Like to_float, for a term that several passes need. nvcc would convert it again in each, but cannot repeat this.
template <typename T, int kCount>
__device__ __forceinline__ float to_held_float(const Vector<T, kCount> &vector, int e) {
  uint32_t word;
  memcpy(&word, &vector.at[e - e % 2], 4);
  float value;
  if (e % 2) asm("and.b32 %0, %1, 0xffff0000;" : "=f"(value) : "r"(word));
  else asm("shl.b32 %0, %1, 16;" : "=f"(value) : "r"(word));
  return value;
}

//--- round_in_pairs: Vector, <cstring>, <type_traits>
// Rounds to 16-bit floats, two in one instruction.
template <typename T, int kCount>
__device__ __forceinline__ Vector<T, kCount> round_in_pairs(const float *values) {
  Vector<T, kCount> vector;
  if constexpr (kCount == 1) {
    vector.at[0] = T(values[0]);
  } else {
    uint32_t words[kCount / 2];
    #pragma unroll
    for (int e = 0; e < kCount; e += 2) {
      if constexpr (std::is_same_v<T, __half>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(words[e / 2]) : "f"(values[e + 1]), "f"(values[e]));
      } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(words[e / 2]) : "f"(values[e + 1]), "f"(values[e]));
      }
    }
    memcpy(&vector, words, sizeof(vector));
  }
  return vector;
}

//--- magnitudes: Vector, Bits, <cstring>
// A vector of 16-bit floats, without their signs.
template <typename T, int kCount>
__device__ __forceinline__ Vector<T, kCount> magnitudes(Vector<T, kCount> vector) {
  Bits<sizeof(vector)> bits;
  memcpy(&bits, &vector, sizeof(vector));
  #pragma unroll
  for (uint32_t &word : bits.word) word &= 0x7fff7fff;
  memcpy(&vector, &bits, sizeof(vector));
  return vector;
}

//--- rebase: where, mul
// Online softmax: `total` is a sum of exp(term - largest), and the largest has gone from `before` to `after`. Brings
// it up to date, and gives the base to take from further terms: while all are -inf, zero keeps them from being NaN.
template <typename Total, typename Top, typename T, int kCount>
__device__ __forceinline__ void rebase(Total &total, const Top &before, const Top &after, T (&base)[kCount]) {
  #pragma unroll
  for (int e = 0; e < kCount; ++e) {
    base[e] = where(after.at[e] == -T(INFINITY), T(0), after.at[e]);
    total.at[e] = mul(total.at[e], exp(before.at[e] - base[e]));
  }
}

//--- rescale: Partial, mul
// Takes a thread's sum of exp(term - own) to one of exp(term - all), the largest of the whole row.
template <typename Reducer, int kCount, typename Top>
__device__ __forceinline__ void rescale(Partial<Reducer, kCount> &total, const Top &own, const Top &all) {
  #pragma unroll
  for (int e = 0; e < kCount; ++e) total.at[e] = mul(total.at[e], exp(own.at[e] - all.at[e]));
}

//--- is_minus_infinity
template <typename T>
__device__ __forceinline__ bool is_minus_infinity(T x) { return x == -T(INFINITY); }

//--- order_key: lesser, where, <type_traits>
// An integer whose order is argmax's: the two zeros are equal, and so are all NaNs, which come above infinity.
template <typename T>
__device__ __forceinline__ auto order_key(T x) {
  if constexpr (std::is_integral_v<T>) {
    return x;
  } else if constexpr (sizeof(T) == 4) {
    const int size = lesser(__float_as_int(x) & INT32_MAX, __float_as_int(INFINITY) + 1);
    return where(x < 0, -size, size);
  } else {
    const int64_t size = lesser(__double_as_longlong(x) & INT64_MAX, __double_as_longlong(INFINITY) + 1);
    return where(x < 0, -size, size);
  }
}

//--- with_place: order_key
// A term of 32 bits above the complement of its place. So the largest of these is the first of the largest terms.
template <typename T>
__device__ __forceinline__ int64_t with_place(T term, int place) {
  int64_t both;
  asm("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(~place), "r"(int(order_key(term))));
  return both;
}

//--- with_first_place: maximum, where, with_place
// The largest `with_place` of neighbouring terms, for fewer instructions than each would take.
template <int kCount>
__device__ __forceinline__ int64_t with_first_place(const float (&terms)[kCount], int first) {
  float top = terms[0];
  #pragma unroll
  for (int e = 1; e < kCount; ++e) top = maximum(top, terms[e]);
  int at = kCount - 1;
  #pragma unroll
  for (int e = kCount - 2; e >= 0; --e) at = where(terms[e] == top, e, at);
  if (top != top) {
    #pragma unroll
    for (int e = kCount - 2; e >= 0; --e) at = where(terms[e] != terms[e], e, at);
  }
  return with_place(top, first + at);
}

//--- packed_place
// The place that `with_place` was given; or -1 for the identity of a maximum.
__device__ __forceinline__ int64_t packed_place(int64_t both) { return int(~both); }
