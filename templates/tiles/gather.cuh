//--- is_below
// Whether 0 <= subscript < extent, in one comparison.
template <typename A, typename B>
__device__ __forceinline__ bool is_below(A subscript, B extent) {
  if constexpr (sizeof(subscript + extent) == 4) return unsigned(subscript) < unsigned(extent);
  else return uint64_t(subscript) < uint64_t(extent);
}

//--- gather: <cstring>
// One element, or zero if it is not inside. No thread of the launch may write it, so this is a pure function to the
// compiler, which can then merge equal loads and move them ahead of stores.
template <typename T>
__device__ __forceinline__ T gather(const T *from, bool inside) {
  T value;
  if constexpr (sizeof(T) == 8) {
    uint64_t bits = 0;
    asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b64 %0, [%1]; }" : "+l"(bits) : "l"(from), "r"(int(inside)));
    memcpy(&value, &bits, sizeof(T));
  } else {
    uint32_t bits = 0;
    asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u%3 %0, [%1]; }"
        : "+r"(bits) : "l"(from), "r"(int(inside)), "n"(sizeof(T) * 8));
    memcpy(&value, &bits, sizeof(T));
  }
  return value;
}
