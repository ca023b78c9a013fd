//--- PartOrder: LaneOrder
// For wgmma's A, of which a lane has two rows in each part of 64.
template <int kRun, int kPairStep>
struct PartOrder : LaneOrder<2, kRun, kPairStep> {
  __device__ static constexpr int outer(int slot) { return slot / 2 * 64 + slot % 2 * 8; }
};

//--- BoxTile: Swizzled, lesser, ceil_div
// A field's lines as TMA leaves them. Long ones are cut into slabs, which lie one after another. The swizzle is as wide
// as a slab, and repeats every 1,024 bytes.
template <int kLines, int kLineBytes>
struct BoxTile : Swizzled<> {
  using Element = uint8_t;
  static constexpr int kRowBytes = kLineBytes, kSlabBytes = lesser(kLineBytes, 128);
  static constexpr int kLandedBytes = kLines * kLineBytes, kBytes = ceil_div(kLandedBytes, 1024) * 1024;

  __device__ static constexpr uint32_t offset(uint32_t row, uint32_t column) {
    const uint32_t line = row + column / kLineBytes, byte = column % kLineBytes;
    const uint32_t plain = (byte / kSlabBytes * kLines + line) * kSlabBytes + byte % kSlabBytes;
    return plain ^ (plain / 128 % (kSlabBytes / 16) * 16);
  }
};

//--- DeepTile: MatrixAddress, Mbarrier, TensorMap
// A k-tile of kCount slabs, each of which is a Tile with kLineK terms.
template <typename Tile, int kLineK, int kCount>
struct DeepTile {
  using Slab = Tile;
  static constexpr int kBytes = kCount * Tile::kBytes, kWgmmaK = 16;

  // wgmma's, for the terms from `k` on. As a sum in 64 bits it takes one instruction, and otherwise up to three.
  __device__ static __forceinline__ uint64_t descriptor_from(MatrixAddress tile, int k) {
    const MatrixAddress origin = {0};
    const uint64_t own = descriptor<Slab>(origin + k / kLineK * Slab::kBytes, 0, k % kLineK / kWgmmaK);
    return descriptor<Slab>(tile, 0, 0) + (own - descriptor<Slab>(origin, 0, 0));
  }

  // Calls take(address, k) for each, given those of the first.
  template <typename K, typename Take>
  __device__ static __forceinline__ void each_slab(uint32_t address, K k, Take take) {
    #pragma unroll
    for (int n = 0; n < kCount; ++n) take(address + n * Slab::kBytes, k + n * kLineK);
  }

  template <typename Box>
  __device__ static __forceinline__ void load(uint32_t tile, Mbarrier landed, const TensorMap &map, Box box, int rank,
                                              bool is_read_once) {
    each_slab(tile, 0, [&](uint32_t slab, int first) {
      Slab::load(slab, landed, map, [&](int outer, int k) { return box(outer, first + k); }, rank, is_read_once);
    });
  }
};

//--- WordField: ldmatrix_x4, Code, bit_of_field
// Like StagedField, where a lane's codes for a step are one word, and its four neighbours' lie side by side.
// One ldmatrix then brings those of two slots for two steps.
template <typename Tile, typename Places, typename Order, int kSlots>
class WordField {
 public:
  __device__ __forceinline__ WordField(int outer, int k, int lane)
      : own_(offset(outer + lane % 16, k + Order::k(lane / 16 * Order::kStepTerms))) {}

  __device__ __forceinline__ void load(uint32_t tile, int first) {
    if (first % (2 * Order::kStepTerms) != 0) return;
    #pragma unroll
    for (int slot = 0; slot < kSlots; slot += 2) {
      ldmatrix_x4<false>(held_[slot / 2], tile + Tile::moved(own_, offset(Order::outer(slot), Order::k(first))));
    }
  }

  __device__ __forceinline__ Code code(int slot, int term) const {
    const int i = term / Order::kStepTerms % 2 * 2 + slot % 2;
    return {held_[slot / 2][i], i, int(bit_of_field<Tile, Places>(0, term % Order::kStepTerms))};
  }

 private:
  __device__ static constexpr uint32_t offset(int outer, int k) {
    return Tile::offset(0, bit_of_field<Tile, Places>(outer, k) / 8);
  }

  uint32_t held_[kSlots / 2][4];
  uint32_t own_;
};

//--- reorder_terms: Bits, ld_shared, stmatrix_x4, Swizzled
// wgmma wants a lane's terms of A two at a time, and packed codes lie in longer runs. A sum's order is free, so this
// puts B's in that `Order` instead: a warp rewrites kLines swizzled lines of 64 terms, eight at a time. Each lane loads
// the terms that it has of A, and stores them where wgmma takes that lane's from.
template <typename Order, int kLines>
__device__ __forceinline__ void reorder_terms(uint32_t lines, int lane) {
  constexpr int kLineBytes = 128, kSteps = 2, kWords = 4;
  const auto offset = [](int line, int term) { return line * kLineBytes + (2 * term ^ line * 16); };
  // Lanes that shared memory serves together take two lines, in which they find different banks.
  const auto line_of = [](int quad) { return Order::own_k(1) == Order::kStepTerms ? quad % 2 * 4 + quad / 2 : quad; };
  const uint32_t from = offset(line_of(lane / 4), Order::own_k(lane)), to = offset(line_of(lane % 8), lane / 8 * 8);
  #pragma unroll
  for (int first = 0; first < kLines; first += 8) {
    const uint32_t start = lines + first * kLineBytes;
    Bits<16> own[kSteps];
    #pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      own[step] = ld_shared<16>(start + Swizzled<>::moved(from, 2 * Order::k(step * Order::kStepTerms)));
    }
    __syncwarp();  // All have read these lines.
    #pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      uint32_t pairs[kWords];
      #pragma unroll
      for (int pair = 0; pair < kWords; ++pair) {
        const int low = Order::low(pair), high = Order::high(pair);
        const int halves = (low % 2 ? 0x32 : 0x10) | (high % 2 ? 0x7600 : 0x5400);
        pairs[pair] = __byte_perm(own[step].word[low / 2], own[step].word[high / 2], halves);
      }
      stmatrix_x4<false>(start + Swizzled<>::moved(to, step * kLineBytes / kSteps), pairs);
    }
  }
}
