//--- HeadTile: Swizzled, ceil_div, SharedTile
// A tile of kPositions queries, keys or values, of up to kWidth elements each. So that the width need be no power of
// two, it is cut into swizzled panels of kPanelWidth. With kAlongHead, a position is a row, or else a column.
template <typename T, int kPositions, int kWidth, int kPanelWidth_, bool kAlongHead_>
struct HeadTile : Swizzled<> {
  static constexpr int kPanelWidth = kPanelWidth_, kPanels = ceil_div(kWidth, kPanelWidth);
  static constexpr bool kAlongHead = kAlongHead_;
  using Element = T;
  using Panel = SharedTile<T, kAlongHead ? kPositions : kPanelWidth, kAlongHead ? kPanelWidth : kPositions>;
  static constexpr int kBytes = kPanels * Panel::kBytes;

  __device__ static constexpr uint32_t offset(uint32_t row, uint32_t column) {
    return kAlongHead ? column / kPanelWidth * Panel::kBytes + Panel::offset(row, column % kPanelWidth)
                      : row / kPanelWidth * Panel::kBytes + Panel::offset(row % kPanelWidth, column);
  }
};

//--- copy_panels: start_copies, copy_through_registers
// The whole block starts copying a HeadTile. Elements that do not exist become zero.
template <typename Tile, typename A, int kThreads, bool kUnroll, typename At, typename Inside>
__device__ __forceinline__ void copy_panels(uint32_t tile, At at, Inside inside) {
  using Panel = typename Tile::Panel;
  #pragma unroll(kUnroll ? Tile::kPanels : 1)
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    const uint32_t to = tile + panel * Panel::kBytes;
    const int top = Tile::kAlongHead ? 0 : panel * Tile::kPanelWidth, left = panel * Tile::kPanelWidth - top;
    if constexpr (A::kBytes >= 4) start_copies<Panel, A, kThreads, kUnroll>(to, at, inside, top, left);
    else copy_through_registers<Panel, A, kThreads, kUnroll>(to, at, inside, top, left);
  }
}

//--- in_steps: Share, kept
// For a tensor that moves evenly both ways: `at`, as steps from a thread's first access, which become immediates.
template <typename Tile, typename A, int kThreads, typename At>
__device__ __forceinline__ auto in_steps(At at, int64_t across_stride, int64_t along_stride) {
  const Share<typename Tile::Panel, A, kThreads> own(0);
  return [=, start = kept(at(own.row, own.column))](int across, int along) {
    return start + ((across - own.row) * across_stride + (along - own.column) * along_stride);
  };
}

//--- FetchedAhead: ceil_div, Share, Vector, shared_array
// A subscript that data gives for each key, such as its page. Copies run up to kAhead tiles in front of the products,
// and would wait for it; so the first threads load it a tile sooner still, and then post it in shared memory.
template <typename T, int kTileKeys, int kAhead, int kThreads>
struct FetchedAhead {
  static constexpr int kSlots = kAhead + 2, kRounds = ceil_div(kTileKeys, kThreads);
  static constexpr int kBytes = kSlots * kTileKeys * sizeof(T);
  uint32_t room;
  T held[kRounds];

  // load(tile, key) gives one. A barrier must follow.
  template <typename Load>
  __device__ __forceinline__ void prologue(Load load) {
    T first[kAhead + 1][kRounds];
    #pragma unroll
    for (int tile = 0; tile <= kAhead; ++tile) fetch(first[tile], load, tile);
    fetch(held, load, kAhead + 1);
    #pragma unroll
    for (int tile = 0; tile <= kAhead; ++tile) post(first[tile], tile);
  }

  // As the products of a tile start. A barrier has passed since the last copies that read the slot it takes.
  template <typename Load>
  __device__ __forceinline__ void advance(Load load, int tile) {
    post(held, tile + kAhead + 1);
    fetch(held, load, tile + kAhead + 2);
  }

  // A function from a tile's keys to their subscripts.
  __device__ __forceinline__ auto of_visit(int tile) const {
    return [entries = slot(tile)](int key) { return entries[key]; };
  }

  // Likewise for the keys in a thread's unrolled copies. All are read first, as no read can pass a cp.async.
  template <typename Tile, typename A>
  __device__ __forceinline__ auto of_own_keys(int tile) const {
    using Own = Share<typename Tile::Panel, A, kThreads>;
    Vector<T, Own::kRounds> own;
    #pragma unroll
    for (int round = 0; round < Own::kRounds; ++round) own.at[round] = slot(tile)[Own(round).row % kTileKeys];
    return [=](int key) { return own.at[(key - Own(0).row) / (kThreads / Own::kRowAccesses)]; };
  }

 private:
  __device__ __forceinline__ T *slot(unsigned tile) const { return shared_array<T>(room) + tile % kSlots * kTileKeys; }

  template <typename Load>
  __device__ static __forceinline__ void fetch(T (&to)[kRounds], Load load, int tile) {
    if (threadIdx.x >= kTileKeys) return;
    #pragma unroll
    for (int round = 0; round < kRounds; ++round) to[round] = load(tile, round * kThreads + threadIdx.x);
  }

  __device__ __forceinline__ void post(const T (&from)[kRounds], int tile) const {
    if (threadIdx.x >= kTileKeys) return;
    #pragma unroll
    for (int round = 0; round < kRounds; ++round) slot(tile)[round * kThreads + threadIdx.x] = from[round];
  }
};

//--- ByteFragments: GatheredFragments, ld_shared
// B's fragments for 16 of K, from bytes. `convert` makes a register of the two in a word's low half.
template <typename Tile, int kColumns>
struct ByteFragments : GatheredFragments<Tile, false, kColumns, 16, uint32_t> {
  template <typename Convert>
  __device__ __forceinline__ void load(uint32_t tile, uint32_t own, int k, Convert convert) {
    #pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      const auto at = [&](int e) { return tile + Tile::moved(own, Tile::place(i / 2 * 8, k + i % 2 * 8 + e)); };
      uint32_t pair = ld_shared<Tile::kKMajor ? 2 : 1>(at(0)).word[0];
      if constexpr (!Tile::kKMajor) pair = __byte_perm(pair, ld_shared<1>(at(1)).word[0], 0x40);
      this->block[i / 4][i % 4] = convert(pair);
    }
  }
};

//--- InterleavedFragments: ldmatrix_x4
// The same in fewer loads, from 16 rows of bytes. ldmatrix transposes them in pairs, so of each 16 columns one MMA
// takes the even ones and the next the odd.
template <typename Tile, int kColumns>
struct InterleavedFragments {
  uint32_t block[kColumns / 16][4];

  __device__ static __forceinline__ uint32_t own_offset(int column, int k, int lane) {
    return Tile::place(column + lane / 16 * 16, k + lane % 16);
  }

  template <typename Convert>
  __device__ __forceinline__ void load(uint32_t tile, uint32_t own, int k, Convert convert) {
    #pragma unroll
    for (int i = 0; i < kColumns / 16; i += 2) {
      uint32_t words[4];
      ldmatrix_x4<true>(words, tile + Tile::moved(own, Tile::place(16 * i, k)));
      #pragma unroll
      for (int w = 0; w < 4; ++w) {
        const uint32_t sorted = __byte_perm(words[w], 0, 0x3120);
        block[i + w / 2][w % 2] = convert(sorted), block[i + w / 2][2 + w % 2] = convert(sorted >> 16);
      }
    }
  }

  // That leaves a lane with columns 0, 2, 1 and 3 of its own four. This gives it the usual two in every eight.
  template <int kRows>
  __device__ static __forceinline__ void restore_order(float (&acc)[kRows][kColumns / 4], int lane) {
    #pragma unroll
    for (int number = 0; number < kRows * kColumns / 16; ++number) {
      float *const four = &acc[number % kRows][number / kRows * 4];
      const float own[] = {four[0], four[2], four[1], four[3]};
      #pragma unroll
      for (int e = 0; e < 4; ++e) {
        const int from = e / 2 * 2 + lane % 4 / 2;
        const float low = __shfl_sync(0xffffffff, own[e % 2], from, 4);
        const float high = __shfl_sync(0xffffffff, own[2 + e % 2], from, 4);
        four[e] = lane % 2 ? high : low;
      }
    }
  }
};

//--- Weights: round_to_fragment
// Sixteen keys' weights for a warp's rows, as the A of an mma.sync.
template <bool kBf16, int kRows>
struct Weights {
  uint32_t block[kRows / 2][4];

  template <int kColumns>
  __device__ __forceinline__ Weights(const float (&weights)[kRows][kColumns], int key) {
    #pragma unroll
    for (int i = 0; i < kRows; i += 2) {
      round_to_fragment<kBf16>(block[i / 2], &weights[i][key / 4], &weights[i + 1][key / 4]);
    }
  }
};
