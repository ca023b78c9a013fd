//--- LiveTiles
struct LiveTiles { int first, count; };

//--- live_tiles: LiveTiles, greater, lesser
// Of a block's iterations, those whose tiles meet the terms from `start` to `stop`. It has one tile in `shares`.
template <int kTileTerms>
__device__ __forceinline__ LiveTiles live_tiles(int64_t start, int64_t stop, int iterations, int share = 0,
                                                int shares = 1) {
  const auto own_before = [&](int64_t tile) { return int((tile - share + shares - 1) / shares); };
  const int first = own_before(greater(start, 0) / kTileTerms);
  const int end = lesser(own_before((stop + kTileTerms - 1) / kTileTerms), iterations);
  return {first, greater(end - first, 0)};
}

//--- fill_outside: Vector, where, <cstring>
// Puts `value` in place of a vector's terms before `start` and from `stop` on. It has kTerms, each of some results.
template <int kTerms, typename T, int kCount, typename Start, typename Stop>
__device__ __forceinline__ Vector<T, kCount> fill_outside(Vector<T, kCount> vector, T value, Start start, Stop stop,
                                                          bool exists = true) {
  const auto is_live = [&](int e) { return (start <= e % kTerms) & (e % kTerms < stop); };
  const bool is_cut = exists && (start > 0 || stop < kTerms);
  if constexpr (sizeof(T) == 2 && kCount > 1) {  // In whole words, which the usual way then never takes apart.
    uint32_t words[kCount / 2], fill = 0;
    memcpy(words, &vector, sizeof(vector));
    memcpy(&fill, &value, sizeof(T));
    if (is_cut) {
      #pragma unroll
      for (int e = 0; e < kCount; e += 2) {
        constexpr int kOwnLow = 0x10, kOwnHigh = 0x3200, kFillLow = 0x54, kFillHigh = 0x5400;  // Bytes to choose.
        const int bytes = where(is_live(e), kOwnLow, kFillLow) | where(is_live(e + 1), kOwnHigh, kFillHigh);
        words[e / 2] = __byte_perm(words[e / 2], fill, bytes);
      }
    }
    memcpy(&vector, words, sizeof(vector));
  } else if (is_cut) {
    #pragma unroll
    for (int e = 0; e < kCount; ++e) vector.at[e] = where(is_live(e), vector.at[e], value);
  }
  return vector;
}
