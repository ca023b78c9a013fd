//--- is_below
// Whether 0 <= subscript < extent, in one comparison.
template <typename A, typename B>
__device__ __forceinline__ bool is_below(A subscript, B extent) {
  if constexpr (sizeof(subscript + extent) == 4) return unsigned(subscript) < unsigned(extent);
  else return uint64_t(subscript) < uint64_t(extent);
}

//--- gather: ld_global_if, <cstring>
// One element, or zero if it is not inside.
template <typename T>
__device__ __forceinline__ T gather(const T *from, bool inside) {
  const auto bits = ld_global_if<sizeof(T)>(inside, from);
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

//--- gather_for_lane: Everywhere, gather, <type_traits>
// For an element that exists wherever the lane's own does. In an interior tile that is a plain load.
template <typename T, typename Inside>
__device__ __forceinline__ T gather_for_lane(const T *from, Inside inside, int across, int along) {
  if constexpr (std::is_same_v<Inside, Everywhere>) return *from;
  else return gather(from, inside(across, along));
}

//--- Remembered
// A subscript that is read from memory, and the positions for which it was. A thread's vectors in one row so share one
// load. In unrolled code the comparisons are made at compile time.
template <typename T, int kPositions>
struct Remembered {
  bool is_held = false;
  int64_t held_for[kPositions] = {};
  T value = 0;

  template <typename Load>
  __device__ __forceinline__ T at(const int64_t (&positions)[kPositions], Load load) {
    #pragma unroll
    for (int n = 0; n < kPositions; ++n) {
      is_held &= held_for[n] == positions[n];
      held_for[n] = positions[n];
    }
    if (!is_held) value = load();
    is_held = true;
    return value;
  }
};

//--- SharedTable: st_shared, ld_global
// A small tensor in shared memory, where a lookup needs no 64-bit address and no cache tag.
template <typename T, int kCount>
struct alignas(16) SharedTable {
  T entries[kCount];

  // The whole block copies it, kBytes at a time.
  template <int kBytes, int kThreads>
  __device__ __forceinline__ void load(const T *from) {
    constexpr int kWidth = kBytes / sizeof(T);
    for (int first = threadIdx.x * kWidth; first < kCount; first += kThreads * kWidth) {
      st_shared(uint32_t(__cvta_generic_to_shared(&entries[first])), ld_global<kBytes>(&from[first]));
    }
  }

  // Or zero if it is not inside.
  __device__ __forceinline__ T operator()(uint32_t offset, bool inside = true) const {
    const T entry = entries[inside ? offset : 0];
    return inside ? entry : T();
  }
};
