//--- load_covering: Vector, Everywhere, load_vector, Bits, <cstring>, <type_traits>
// The aligned vector that starts `skew` results before `row`. Only in a Tile with guards can the tensor's `end` cut it.
template <typename A, int kCount, typename Tile, typename At, typename Inside, typename T = typename A::Element>
__device__ __forceinline__ Vector<T, kCount> load_covering(At at, Inside inside, int term, int row, int skew,
                                                           const T *end) {
  const T *const first = at(term, row) - skew;
  const auto from = [&](int, int e) { return first + e; };
  const bool is_wanted = inside(term, row), is_whole = std::is_same_v<Tile, Everywhere> || first + kCount <= end;
  Vector<T, kCount> vector = load_vector<A, kCount>(from, [&](int, int) { return is_wanted & is_whole; }, 0, 0);
  Bits<sizeof(vector)> words;  // The two ways meet in whole words.
  memcpy(&words, &vector, sizeof(vector));
  if (is_wanted & !is_whole) {  // This is one vector in the tensor, so a slow loop that takes few registers will do.
    #pragma unroll 1
    for (const T *element = end; element-- > first;) {
      #pragma unroll
      for (int e = kCount - 1; e > 0; --e) vector.at[e] = vector.at[e - 1];
      vector.at[0] = *element;
    }
    memcpy(&words, &vector, sizeof(vector));
  }
  memcpy(&vector, &words, sizeof(vector));
  return vector;
}

//--- unskew: Partial, where
// A thread has the partial results that start `skew` before its own. The next lane has the rest of its own.
template <typename Reducer, int kCount>
__device__ __forceinline__ void unskew(Partial<Reducer, kCount> &partial, int skew) {
  typename Reducer::State states[2 * kCount - 1];
  #pragma unroll
  for (int e = 0; e < 2 * kCount - 1; ++e) {
    states[e] = e < kCount ? partial.at[e] : __shfl_down_sync(0xffffffff, partial.at[e % kCount], 1);
  }
  #pragma unroll
  for (int step = kCount / 2; step > 0; step /= 2) {
    #pragma unroll
    for (int e = 0; e < 2 * kCount - 1; ++e) {
      if (e < kCount + step - 1) states[e] = where(skew & step, states[e + step], states[e]);
    }
  }
  #pragma unroll
  for (int e = 0; e < kCount; ++e) partial.at[e] = states[e];
}
