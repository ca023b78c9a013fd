//--- KeyRange: lesser, greater
// The keys from `start` on and before `stop`. There may be none.
template <typename Key>
struct alignas(2 * sizeof(Key)) KeyRange {
  Key start, stop;

  __device__ __forceinline__ bool has(Key key) const { return (key >= start) & (key < stop); }

  // The part of it that is in a tile, counted from the tile's first key.
  template <int kTileKeys>
  __device__ __forceinline__ KeyRange<int> within_keys(Key first_key) const {
    const auto within = [&](Key key) { return int(lesser(greater(key - first_key, 0), kTileKeys)); };
    return {within(start), within(stop)};
  }
};

//--- bits_between: KeyRange, shift_left, greater
// One word of a set with a bit for each position.
__device__ __forceinline__ uint32_t bits_between(KeyRange<int> range, int word) {
  const auto below = [&](int end) { return shift_left(1u, unsigned(greater(end - 32 * word, 0))) - 1; };
  return below(range.stop) & ~below(range.start);
}

//--- mask_by_bit
// Gives a score -inf unless a bit is set. Spelt so, the tests of seven neighbouring bits become one instruction.
__device__ __forceinline__ void mask_by_bit(float &score, uint32_t bits, int bit) {
  asm("{ .reg .pred p; .reg .b32 own; and.b32 own, %1, %2; setp.ne.b32 p, own, 0; selp.f32 %0, %0, 0fFF800000, p; }"
      : "+f"(score) : "r"(bits), "r"(1u << bit));
}

//--- warp_greatest: greater
template <typename T>
__device__ __forceinline__ T warp_greatest(T own) {
  if constexpr (sizeof(T) == 4) {
    return __reduce_max_sync(0xffffffff, own);
  } else {
    #pragma unroll
    for (int apart = 16; apart > 0; apart /= 2) own = greater(own, __shfl_xor_sync(0xffffffff, own, apart));
    return own;
  }
}

//--- KeyTiles: KeyRange, lesser, greater, warp_greatest, mask_by_bit, bits_between
// The tiles of keys that a block visits, numbered from 0: those in which any of its rows has a live key. In a whole
// tile every key is live for every row, and the others are edge tiles. With kHasStart off, each row's keys start at 0.
template <typename Key, int kTileKeys, bool kHasStart>
struct KeyTiles {
  Key first;  // The first key of tile 0.
  int count, first_whole, stop_whole;
  int start_in_first, stop_in_last;  // No row has a live key outside these.

  // For keys that are live for `some` row, and for `every` one.
  __device__ __forceinline__ KeyTiles(KeyRange<Key> some, KeyRange<Key> every) {
    const auto tiles_before = [](Key key) { return key / kTileKeys + (key % kTileKeys > 0); };
    const Key skipped = some.start < some.stop ? some.start / kTileKeys : 0;
    first = skipped * kTileKeys;
    count = some.start < some.stop ? tiles_before(some.stop) - skipped : 0;
    first_whole = tiles_before(every.start) - skipped;
    stop_whole = every.stop / kTileKeys - skipped;
    start_in_first = some.start % kTileKeys;
    stop_in_last = (some.stop - 1) % kTileKeys + 1;
  }

  // keys_of(row) gives a row's range. A whole warp calls this, and its lanes share the rows out.
  template <int kBlockRows, typename KeysOf>
  __device__ static __forceinline__ KeyTiles of_rows(KeysOf keys_of, int rows, int lane) {
    constexpr Key kNone = sizeof(Key) == 4 ? INT32_MAX : INT64_MAX;
    KeyRange<Key> some = {kNone, 0}, every = {0, kNone};
    #pragma unroll
    for (int top = 0; top < kBlockRows; top += 32) {
      const KeyRange<Key> own = keys_of(lesser(top + lane, rows - 1));
      if (own.start < own.stop) some = {lesser(some.start, own.start), greater(some.stop, own.stop)};
      every = {greater(every.start, own.start), lesser(every.stop, own.stop)};
    }
    return {{kHasStart ? -warp_greatest(-some.start) : 0, warp_greatest(some.stop)},
            {kHasStart ? warp_greatest(every.start) : 0, -warp_greatest(-every.stop)}};
  }

  // Keeps one of some even shares of the tiles.
  __device__ __forceinline__ void keep_share(int share, int shares) {
    const int each = count / shares, longer = count % shares;
    const int before = share * each + lesser(share, longer), own = each + (share < longer);
    if (before > 0) start_in_first = 0;
    if (before + own < count) stop_in_last = kTileKeys;
    first += own > 0 ? Key(before) * kTileKeys : 0;
    count = own, first_whole -= before, stop_whole -= before;
  }

  __device__ __forceinline__ int64_t first_key(int tile) const { return first + int64_t(tile) * kTileKeys; }
  __device__ __forceinline__ bool is_whole(int tile) const {
    return (!kHasStart || tile >= first_whole) & (tile < stop_whole);
  }

  // What to load of a tile, which may be past the last.
  __device__ __forceinline__ KeyRange<int> wanted(int tile) const {
    return {tile == 0 ? start_in_first : 0, tile < count - 1 ? kTileKeys : tile < count ? stop_in_last : 0};
  }

  // Gives -inf to a lane's scores of keys that are not live. keys_of(layout, i) gives the range of its row i.
  template <typename Layout, typename KeysOf>
  __device__ __forceinline__ void mask(float (&scores)[Layout::kRows][Layout::kColumns], Layout layout, KeysOf keys_of,
                                       int tile) const {
    asm volatile("" : "+r"(layout.own_row));  // Or the rows' ranges would take registers all through the main loop.
    #pragma unroll
    for (int i = 0; i < Layout::kRows; ++i) {
      const KeyRange<int> live = keys_of(layout, i).template within_keys<kTileKeys>(first_key(tile));
      const auto before = [&](int key) {  // How many of the lane's scores are of earlier keys.
        const unsigned step = greater(key - layout.own_column, 0);
        const int vectors = step / Layout::kVectorStep, rest = step % Layout::kVectorStep;
        return vectors * Layout::kVecSize + lesser(rest, Layout::kVecSize);
      };
      const KeyRange<int> own = {kHasStart ? before(live.start) : 0, before(live.stop)};
      #pragma unroll
      for (int e = 0; e < Layout::kColumns; ++e) mask_by_bit(scores[i][e], bits_between(own, e / 32), e % 32);
    }
  }
};

//--- KeySet: ceil_div, lesser, bits_between
// What to load of a tile where rows may leave gaps between their keys: a bit for each key that is live for some row.
template <int kTileKeys>
struct KeySet {
  static constexpr int kWords = ceil_div(kTileKeys, 32);
  uint32_t words[kWords];

  // A whole warp calls this.
  template <int kBlockRows, typename Tiles, typename KeysOf>
  __device__ static __forceinline__ KeySet of(const Tiles &tiles, int tile, KeysOf keys_of, int rows, int lane) {
    KeySet set;
    #pragma unroll
    for (int w = 0; w < kWords; ++w) set.words[w] = (tile < tiles.count) & tiles.is_whole(tile) ? ~0u : 0;
    if (tile >= tiles.count || tiles.is_whole(tile)) return set;
    #pragma unroll 1
    for (int top = 0; top < kBlockRows; top += 32) {
      const auto own = keys_of(lesser(top + lane, rows - 1)).template within_keys<kTileKeys>(tiles.first_key(tile));
      #pragma unroll
      for (int w = 0; w < kWords; ++w) {
        set.words[w] |= __reduce_or_sync(0xffffffff, bits_between(own, w));
      }
    }
    return set;
  }

  __device__ __forceinline__ bool has(unsigned key) const {
    uint32_t bits = 0;  // With no choice among the words, which would put them in local memory.
    #pragma unroll
    for (int w = 0; w < kWords; ++w) bits |= words[w] & uint32_t(key / 32 == w) << key % 32;
    return bits;
  }
};
