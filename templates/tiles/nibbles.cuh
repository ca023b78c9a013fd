//--- Packed: Bits, ld_global, ld_global_if, gather, <type_traits>
// Points at a four-bit element in global memory, where two share a byte and the even one has its low bits. It converts
// to no plain pointer and has no [], so nothing can take its offsets for bytes.
template <typename T>
struct Packed {
  std::conditional_t<std::is_const_v<T>, const uint8_t, uint8_t> *start;
  int64_t offset = 0;  // In elements.

  __host__ __device__ __forceinline__ Packed operator+(int64_t more) const { return {start, offset + more}; }
  __host__ __device__ __forceinline__ auto byte() const { return start + (offset >> 1); }

  __device__ __forceinline__ T read() const {
    std::remove_const_t<T> element;
    element.code = *byte() >> (offset & 1) * 4 & 15;
    return element;
  }

  // The kCount elements from here on, one to a byte, given the bytes that hold them.
  template <int kCount>
  __device__ __forceinline__ Bits<kCount> spread(const Bits<(kCount + 1) / 2> &pairs) const {
    Bits<kCount> bytes;
    #pragma unroll
    for (int e = 0; e < kCount; e += 4) {
      const uint32_t word = pairs.word[e / 8], even = word & 0x0f0f0f0f, odd = word >> 4 & 0x0f0f0f0f;
      bytes.word[e / 4] = __byte_perm(even, odd, e % 8 ? 0x7362 : 0x5140);
    }
    if constexpr (kCount == 1) bytes.word[0] = pairs.word[0] >> (offset & 1) * 4 & 15;  // Its offset may be odd.
    return bytes;
  }
};

// One access of kCount aligned elements, which come one to a byte.
template <int kCount, typename T>
__device__ __forceinline__ Bits<kCount> ld_global(Packed<T> from) {
  return from.template spread<kCount>(ld_global<(kCount + 1) / 2>(from.byte()));
}

template <int kCount, typename T>
__device__ __forceinline__ Bits<kCount> ld_global_if(bool wanted, Packed<T> from) {
  return from.template spread<kCount>(ld_global_if<(kCount + 1) / 2>(wanted, from.byte()));
}

// One element, or zero if it is not inside.
template <typename T>
__device__ __forceinline__ T gather(Packed<T> from, bool inside) {
  std::remove_const_t<T> element;
  element.code = ld_global_if<1>(inside, from).word[0];
  return element;
}

//--- nibble_word: saturated_word, <type_traits>
// Up to eight elements, the first lowest. They may still be the floats or ints that they are to be the nearest to.
template <typename T, int kCount, typename From>
__device__ __forceinline__ uint32_t nibble_word(const From *values) {
  uint32_t word = 0;
  if constexpr (std::is_same_v<From, T>) {
    #pragma unroll
    for (int e = 0; e < kCount; ++e) word += uint32_t(values[e].code) << e * 4;
  } else if constexpr (std::is_convertible_v<T, int>) {
    word = saturated_word<4, T::kLowest != 0, kCount>(values);
  } else {
    #pragma unroll
    for (int e = kCount - 1; e >= 0; --e) word = T::shift_into(word, values[e]);
  }
  return word;
}

//--- store_nibbles: Bits, nibble_word, lesser, st_global
// Stores whole bytes, which no other thread touches: a vector starts at an even offset, and only the tensor's end can
// cut a pair. The high bits of that last byte become zero.
template <typename A, int kCount, typename From, typename At, typename Inside, typename T = typename A::Element>
__device__ __forceinline__ void store_nibbles(const From *vector, At at, Inside inside, int across, int along) {
  #pragma unroll
  for (int e = 0; e < kCount; e += A::kWidth) {
    Bits<(A::kWidth + 1) / 2> pairs;
    #pragma unroll
    for (int n = 0; n < A::kWidth; n += 8) pairs.word[n / 8] = nibble_word<T, lesser(A::kWidth, 8)>(&vector[e + n]);
    if (inside(across, along + e + (A::kCut ? A::kWidth - 1 : 0))) {
      st_global(at(across, along + e).byte(), pairs);
    } else if constexpr (A::kCut) {
      #pragma unroll
      for (int n = 0; n < A::kWidth; n += 2) {
        const Bits<1> pair = {pairs.word[n / 8] >> n % 8 * 4 & (inside(across, along + e + n + 1) ? 0xff : 0xf)};
        if (inside(across, along + e + n)) st_global(at(across, along + e + n).byte(), pair);
      }
    }
  }
}
