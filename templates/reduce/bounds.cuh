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
