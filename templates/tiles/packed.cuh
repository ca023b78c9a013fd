//--- pair_from: Vector, <cstring>
// Elements e and e + 1, as a pair of 16-bit floats.
template <typename P, typename T, int kCount>
__device__ __forceinline__ P pair_from(const Vector<T, kCount> &vector, int e) {
  P pair;
  memcpy(&pair, &vector.at[e], sizeof(P));
  return pair;
}

//--- set_pair: <cstring>
template <typename T, typename P>
__device__ __forceinline__ void set_pair(T *vector, int e, P pair) { memcpy(&vector[e], &pair, sizeof(P)); }

//--- pair_relu
template <typename P>
__device__ __forceinline__ P pair_relu(P x) { return __hmax2_nan(x, P{}); }

//--- pair_clamp
template <typename P>
__device__ __forceinline__ P pair_clamp(P x, P low, P high) { return __hmin2_nan(__hmax2_nan(x, low), high); }

//--- pair_where: <cstring>
// A comparison of pairs sets all the bits of each half for which it holds.
template <typename P>
__device__ __forceinline__ P pair_where(uint32_t mask, P a, P b) {
  uint32_t chosen, other;
  memcpy(&chosen, &a, sizeof(P));
  memcpy(&other, &b, sizeof(P));
  chosen = (chosen & mask) | (other & ~mask);
  memcpy(&a, &chosen, sizeof(P));
  return a;
}

//--- both_masks
__device__ __forceinline__ uint32_t both_masks(uint32_t a, uint32_t b) { return a & b; }

//--- either_mask
__device__ __forceinline__ uint32_t either_mask(uint32_t a, uint32_t b) { return a | b; }

//--- with_canonical_nan
// As a conversion from float would leave it.
template <typename P>
__device__ __forceinline__ P with_canonical_nan(P x) { return __hmax2_nan(x, x); }
