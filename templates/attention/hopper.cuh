//--- TmaHeadTile: MatrixAddress, Mbarrier, TensorMap, cp_async_bulk_tensor_load, st_shared, Bits
// kLines queries, keys or values, of kWidth 16-bit elements each. A swizzle spans at most 128 bytes, so the tile is cut
// into panels, which lie end to end. A product's K runs along the lines if kKMajor, and otherwise across them.
template <bool kKMajor_, int kLines, int kWidth, int kPanelWidth>
struct TmaHeadTile {
  static constexpr bool kKMajor = kKMajor_;
  static constexpr int kPanels = kWidth / kPanelWidth, kStep = 16;
  static constexpr int kLineBytes = 2 * kPanelWidth, kBoxBytes = kLines * kLineBytes, kBytes = kPanels * kBoxBytes;

  // The operand of the `step`th wgmma.
  __device__ static __forceinline__ uint64_t operand(MatrixAddress tile, int step) {
    const int k = step * kStep;
    const int offset = kKMajor ? k / kPanelWidth * kBoxBytes + k % kPanelWidth * 2 : k * kLineBytes;
    return descriptor<TmaHeadTile>(tile + offset, 0, 0);
  }

  // Starts to copy a box into each panel, from `line` on. box(element) gives its coordinates.
  template <typename Box>
  __device__ static __forceinline__ void load(uint32_t tile, int line, Mbarrier landed, const TensorMap &map, Box box) {
    #pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      cp_async_bulk_tensor_load(tile + panel * kBoxBytes + line * kLineBytes, landed, map, box(panel * kPanelWidth));
    }
  }

  // A warp zeroes the lines that are not `wanted`. The swizzle keeps every byte in its line.
  template <typename Lines>
  __device__ static __forceinline__ void keep_only(uint32_t tile, Lines wanted, int lane) {
    #pragma unroll 1
    for (unsigned offset = 16 * lane; offset < kBoxBytes; offset += 16 * 32) {
      if (wanted.has(offset / kLineBytes)) continue;
      #pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) st_shared(tile + panel * kBoxBytes + offset, Bits<16>{});
    }
  }
};

//--- TwoEndedScheduler
// Persistent blocks take a wave of tiles from the front, then one from the back, and so on. Under a causal mask a tile
// and its mirror image have as many keys between them as any other pair, so all blocks get even shares.
struct TwoEndedScheduler {
  unsigned tiles, taken = blockIdx.x, from_end = blockIdx.x;
  bool is_back = false;

  __device__ __forceinline__ bool has_more() const { return taken < tiles; }
  __device__ __forceinline__ bool is_last() const { return taken + gridDim.x >= tiles; }
  __device__ __forceinline__ int tile() const { return is_back ? tiles - 1 - from_end : from_end; }

  __device__ __forceinline__ void advance() {
    taken += gridDim.x;
    from_end += is_back ? gridDim.x : 0;
    is_back = !is_back;
  }
};
