//--- Vector
template <typename T, int kCount> struct Vector { T at[kCount]; };  // Neighbouring elements, in registers.

//--- Access
// A tensor is seen as a matrix: at(across, along) is an element's address, and inside(across, along) says whether it
// exists. One access moves kWidth aligned elements along it. Only with kCut can an edge fall among those.
template <typename T, int kWidth_, bool kCut_ = false>
struct Access { using Element = T; static constexpr int kWidth = kWidth_, kBytes = kWidth * sizeof(T), kCut = kCut_; };

//--- Everywhere
// The `inside` of an interior tile, with which every guard compiles away.
struct Everywhere { __device__ constexpr bool operator()(int, int) const { return true; } };

//--- load_vector: Vector, Bits, ld_global, Access, <cstring>
template <typename A, int kCount, typename At, typename Inside, typename T = typename A::Element>
__device__ __forceinline__ Vector<T, kCount> load_vector(At at, Inside inside, int across, int along) {
  Vector<T, kCount> vector;
  #pragma unroll
  for (int e = 0; e < kCount; e += A::kWidth) {
    Bits<A::kBytes> bits = {};  // Elements that do not exist are zero.
    if (inside(across, along + e + (A::kCut ? A::kWidth - 1 : 0))) {
      bits = ld_global<A::kBytes>(at(across, along + e));
    } else if constexpr (A::kCut) {
      memcpy(&bits, load_vector<Access<T, 1>, A::kWidth>(at, inside, across, along + e).at, A::kBytes);
    }
    memcpy(&vector.at[e], &bits, A::kBytes);
  }
  return vector;
}

//--- store_vector: Bits, st_global, Access, <cstring>
template <typename A, int kCount, typename At, typename Inside, typename T = typename A::Element>
__device__ __forceinline__ void store_vector(const T *vector, At at, Inside inside, int across, int along) {
  #pragma unroll
  for (int e = 0; e < kCount; e += A::kWidth) {
    Bits<A::kBytes> bits = {};
    memcpy(&bits, &vector[e], A::kBytes);
    if (inside(across, along + e + (A::kCut ? A::kWidth - 1 : 0))) {
      st_global(at(across, along + e), bits);
    } else if constexpr (A::kCut) {  // From the words, so that the other way never takes them apart.
      store_vector<Access<T, 1>, A::kWidth>(reinterpret_cast<const T *>(&bits), at, inside, across, along + e);
    }
  }
}

//--- predicated: Vector, load_vector, ld_global_if, store_vector, Bits, st_global_if, <cstring>, <type_traits>
// An `inside` whose accesses are predicated and not branched round, so that they can share their arithmetic.
template <typename Inside>
struct Predicated : Inside {};

template <typename Inside>
__device__ __forceinline__ Predicated<Inside> predicated(Inside inside) { return {inside}; }

template <typename A, int kCount, typename At, typename Inside, typename T = typename A::Element>
__device__ __forceinline__ std::enable_if_t<!A::kCut, Vector<T, kCount>> load_vector(At at, Predicated<Inside> inside,
                                                                                    int across, int along) {
  Vector<T, kCount> vector;
  #pragma unroll
  for (int e = 0; e < kCount; e += A::kWidth) {
    const auto bits = ld_global_if<A::kBytes>(inside(across, along + e), at(across, along + e));
    memcpy(&vector.at[e], &bits, A::kBytes);
  }
  return vector;
}

template <typename A, int kCount, typename At, typename Inside, typename T = typename A::Element>
__device__ __forceinline__ std::enable_if_t<!A::kCut> store_vector(const T *vector, At at, Predicated<Inside> inside,
                                                                  int across, int along) {
  #pragma unroll
  for (int e = 0; e < kCount; e += A::kWidth) {
    Bits<A::kBytes> bits = {};
    memcpy(&bits, &vector[e], A::kBytes);
    st_global_if(inside(across, along + e), at(across, along + e), bits);
  }
}

//--- to_float: Vector, <cstring>
// Element e of a vector of bf16, taken from its word, so that the two halves never need registers of their own.
template <typename T, int kCount>
__device__ __forceinline__ float to_float(const Vector<T, kCount> &vector, int e) {
  if constexpr (kCount % 2 == 0) {
    uint32_t word;
    memcpy(&word, &vector.at[e - e % 2], 4);
    return __uint_as_float(e % 2 ? word & 0xffff0000 : word << 16);
  } else {
    return __bfloat162float(vector.at[e]);
  }
}

//--- packed: Bits, <cstring>
// A vector's bits. For bytes, three permutations make a word; the compiler's own shifts and masks take six.
template <int kCount, typename T>
__device__ __forceinline__ Bits<kCount * sizeof(T)> packed(const T *vector) {
  Bits<kCount * sizeof(T)> bits = {};
  if constexpr (sizeof(T) == 1 && kCount >= 4) {
    const uint8_t *const bytes = reinterpret_cast<const uint8_t *>(vector);
    #pragma unroll
    for (int e = 0; e < kCount; e += 4) {
      asm("{ .reg .b32 t; prmt.b32 t, %3, %4, 0x40; prmt.b32 %0, %1, %2, 0x40; prmt.b32 %0, %0, t, 0x5410; }"
          : "=r"(bits.word[e / 4])
          : "r"(int(bytes[e])), "r"(int(bytes[e + 1])), "r"(int(bytes[e + 2])), "r"(int(bytes[e + 3])));
    }
  } else {
    memcpy(&bits, vector, kCount * sizeof(T));
  }
  return bits;
}

//--- load_between: Vector, Bits, load_vector, Access, Everywhere, <cstring>
// Like load_vector, where a row may start inside a vector as well as end inside one.
template <typename A, int kCount, typename At, typename Inside>
__device__ __forceinline__ auto load_between(At at, Inside inside, int across, int along) {
  using T = typename A::Element;
  static_assert(kCount * sizeof(T) % A::kBytes == 0 && (A::kCut || kCount == A::kWidth));
  const auto from = [first = at(across, along), along](int, int own) { return first + (own - along); };
  Vector<T, kCount> vector;
  Bits<sizeof(vector)> words = {};  // The two ways meet in whole words, so that the first never takes them apart.
  if (inside(across, along) && inside(across, along + kCount - 1)) {
    vector = load_vector<Access<T, A::kWidth>, kCount>(from, Everywhere(), across, along);
    memcpy(&words, &vector, sizeof(vector));
  } else {
    vector = load_vector<Access<T, 1>, kCount>(from, inside, across, along);
    memcpy(&words, &vector, sizeof(vector));
  }
  memcpy(&vector, &words, sizeof(vector));
  return vector;
}

//--- store_between: store_vector, Access, Everywhere
template <typename A, int kCount, typename At, typename Inside>
__device__ __forceinline__ void store_between(const typename A::Element *vector, At at, Inside inside, int across,
                                              int along) {
  using T = typename A::Element;
  static_assert(kCount * sizeof(T) % A::kBytes == 0 && A::kCut);
  const auto to = [first = at(across, along), along](int, int own) { return first + (own - along); };
  if (inside(across, along) && inside(across, along + kCount - 1)) {
    store_vector<Access<T, A::kWidth>, kCount>(vector, to, Everywhere(), across, along);
  } else {
    store_vector<Access<T, 1>, kCount>(vector, to, inside, across, along);
  }
}

//--- whole_or_cut: Everywhere
// Calls take(inside) for a vector that may hold some element, with no guards if it holds them all.
template <int kCount, typename Inside, typename Take>
__device__ __forceinline__ void whole_or_cut(Inside inside, int across, int along, bool may_hold_some, Take take) {
  if (inside(across, along) && inside(across, along + kCount - 1)) {
    take(Everywhere());
  } else if (may_hold_some) {
    take(inside);
  }
}
