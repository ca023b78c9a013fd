//--- LaneOrder: Codes
// Which of a warp's rows of A or columns of B, and which terms of K, a lane gives the tensor cores.
// Its slots are one in every eight; or, for B, such that its accumulators are vectors of kOuterVec columns, in WarpMma
// or else in SwappedMma. A sum's order is free, so four lanes take runs of kRun terms in turn, and a register pairs
// terms that are kPairStep apart. Both operands must agree on that. <2, 2, 1> is memory's order, which wgmma needs.
template <int kOuterVec, int kRun, int kPairStep, bool kSwapped = false>
struct LaneOrder {
  static constexpr int kStepTerms = 8;  // A lane's, for one step of a main loop, which is two MMAs deep.

  __device__ static constexpr int own_outer(int lane) {
    return kSwapped ? lane / 4 * kOuterVec : lane / 8 * kOuterVec + lane / 4 % 2;
  }

  __device__ static constexpr int outer(int slot) {
    return kSwapped ? slot / kOuterVec * 8 * kOuterVec + slot % kOuterVec
                    : 2 * slot / kOuterVec * 4 * kOuterVec + 2 * slot % kOuterVec;
  }

  __device__ static constexpr int own_k(int lane) { return lane % 4 * kRun; }
  __device__ static constexpr int k(int term) { return term / kRun * 4 * kRun + term % kRun; }

  // The terms of a pair.
  __device__ static constexpr int low(int pair) { return pair / kPairStep * 2 * kPairStep + pair % kPairStep; }
  __device__ static constexpr int high(int pair) { return low(pair) + kPairStep; }

  template <typename Field>
  __device__ static __forceinline__ Codes codes(const Field &field, int slot, int pair) {
    return {field.code(slot, low(pair)), field.code(slot, high(pair))};
  }
};

//--- LineTile
// Lines of elements in shared memory. kLaneBits are those in which the addresses of lanes that are served together
// differ. Each that is beyond the banks flips one that chooses a 16-byte chunk and is not among them, so no lanes meet.
template <typename T, int kRows_, int kColumns_, uint32_t kLaneBits>
struct LineTile {
  using Element = T;
  static constexpr int kRows = kRows_, kColumns = kColumns_, kRowBytes = kColumns * sizeof(T);
  static constexpr int kBytes = (kRows * kRowBytes + 127) / 128 * 128;

  __device__ static constexpr uint32_t offset(uint32_t row, uint32_t column) {
    const uint32_t plain = row * kRowBytes + column * sizeof(T);
    uint32_t flips = 0, beyond = kLaneBits / 128 * 128;
    for (uint32_t chunk = 16; chunk < 128; chunk *= 2) {
      if (kLaneBits & chunk) continue;
      flips |= plain & beyond & ~(beyond - 1) ? chunk : 0;
      beyond &= beyond - 1;
    }
    return plain ^ flips;
  }

  // The offset of the sum of two positions that have no bit in common. Only a step in the bits that are flipped takes a
  // register of its own: the rest is an instruction's immediate.
  __device__ static constexpr uint32_t moved(uint32_t base, uint32_t step) {
    const uint32_t flipped = offset(0, kLaneBits / 128 * 128 / sizeof(T)) % 128;
    return (base ^ (step & flipped)) + (step & ~flipped);
  }
};

//--- InTurn
// Tiles that lie one after another.
template <typename... Tiles>
struct InTurn { static constexpr int kBytes = (Tiles::kBytes + ... + 0); };

//--- AlongLines: Share, lesser, greater
// A view of a tile in whose copying a thread keeps to as few rows as it can, while a warp still takes whole lines.
// A step along a row fits in cp.async's immediate, where a step to another row takes two more instructions.
template <typename Tile>
struct AlongLines : Tile {};

template <typename Tile, typename A, int kThreads>
struct Share<AlongLines<Tile>, A, kThreads> {
  static constexpr int kRowAccesses = Tile::kColumns / A::kWidth, kAccesses = Tile::kRows * kRowAccesses;
  static constexpr int kAlong = lesser(kRowAccesses, greater(128 / A::kBytes, kThreads / Tile::kRows));
  static constexpr int kRounds = (kAccesses + kThreads - 1) / kThreads, kRowRounds = kRowAccesses / kAlong;
  int row, column;
  uint32_t offset;

  __device__ static bool is_empty() { return kAccesses < kThreads && threadIdx.x >= kAccesses; }

  __device__ __forceinline__ explicit Share(int round) {
    const int own_row = threadIdx.x / kAlong, own_column = threadIdx.x % kAlong * A::kWidth;
    const int down = round / kRowRounds * (kThreads / kAlong), right = round % kRowRounds * kAlong * A::kWidth;
    row = own_row + down;
    column = own_column + right;
    offset = Tile::moved(Tile::offset(own_row, own_column), Tile::offset(down, right));
  }
};

//--- copy_lines: start_copies, AlongLines, Access
// The whole block starts copying a field's tile, of which so many `lines` of so many `bytes` exist. The rest are zero.
template <typename Tile, int kCopyBytes, int kThreads, typename At>
__device__ __forceinline__ void copy_lines(uint32_t tile, At at, bool exists, int lines, int bytes) {
  start_copies<AlongLines<Tile>, Access<uint8_t, kCopyBytes>, kThreads, true>(tile, at, [&](int line, int byte) {
    return exists & (lines == Tile::kRows || line < lines) & (bytes == Tile::kRowBytes || byte < bytes);
  });
}

//--- LineCopies: Share, AlongLines, Access, kept, copy_lines
// Copies a field whose lines lie `pitch` bytes apart. Each k-tile is `ahead` bytes on from the first.
template <typename Tile, int kCopyBytes, int kThreads>
struct LineCopies {
  const Share<AlongLines<Tile>, Access<uint8_t, kCopyBytes>, kThreads> first;
  const int64_t pitch;
  const uint8_t *const own;  // This thread's first chunk of the first k-tile.

  __device__ __forceinline__ LineCopies(const void *start, int64_t pitch)
      : first(0), pitch(pitch), own(kept(static_cast<const uint8_t *>(start) + first.row * pitch + first.column)) {}

  __device__ __forceinline__ void start(uint32_t tile, int64_t ahead, bool exists, int lines, int bytes) const {
    const uint8_t *const from = kept(own + ahead);
    const auto at = [&](int line, int byte) { return from + (line - first.row) * pitch + (byte - first.column); };
    copy_lines<Tile, kCopyBytes, kThreads>(tile, at, exists, lines, bytes);
  }
};

//--- UnevenCopies: Share, AlongLines, Access, kept, copy_lines
// Likewise for lines that start wherever a function says. A thread keeps a pointer to each of its own.
template <typename Tile, int kCopyBytes, int kThreads>
struct UnevenCopies {
  using Own = Share<AlongLines<Tile>, Access<uint8_t, kCopyBytes>, kThreads>;
  static constexpr int kLines = Own::kRounds / Own::kRowRounds, kApart = kThreads / Own::kAlong;
  const Own first;
  const uint8_t *own[kLines];

  template <typename Start>
  __device__ __forceinline__ explicit UnevenCopies(Start start) : first(0) {
    #pragma unroll
    for (int i = 0; i < kLines; ++i) {
      own[i] = kept(reinterpret_cast<const uint8_t *>(start(first.row % Tile::kRows + i * kApart)) + first.column);
    }
  }

  __device__ __forceinline__ void start(uint32_t tile, int64_t ahead, bool exists, int lines, int bytes) const {
    const auto at = [&](int line, int byte) {
      return own[(line - first.row) / kApart] + ahead + (byte - first.column);
    };
    copy_lines<Tile, kCopyBytes, kThreads>(tile, at, exists, lines, bytes);
  }
};

//--- SkewedCopies: kept, cp_async_zfill, clamp, st_shared, ld_global_if
// Likewise for even lines of kSpan bytes that start anywhere, as blocks of 18 bytes do. It copies the aligned chunks
// that cover each, so the copy starts `skew` bytes into its line of the tile. The tile has no swizzle.
template <typename Tile, int kCopyBytes, int kThreads, int kSpan>
struct SkewedCopies {
  static constexpr int kChunks = Tile::kRowBytes / kCopyBytes, kAcross = kThreads / kChunks;
  const uint8_t *own;
  int64_t pitch;
  int line, byte, skew;

  __device__ __forceinline__ SkewedCopies(const void *start, int64_t pitch)
      : pitch(pitch), line(threadIdx.x / kChunks), byte(threadIdx.x % kChunks * kCopyBytes),
        skew(uintptr_t(start) % kCopyBytes) {
    own = kept(static_cast<const uint8_t *>(start) + line * pitch + byte - skew);
  }

  // Only for the first k-tile need `tensor`, where the tensor starts, be given.
  __device__ __forceinline__ void start(uint32_t tile, int64_t ahead, bool exists, int lines,
                                        const uint8_t *tensor) const {
    if (line >= kAcross) return;
    const uint8_t *const from = kept(own + ahead);
    const int bytes = exists ? clamp(skew + kSpan - byte, 0, kCopyBytes) : 0;
    #pragma unroll
    for (int down = 0; down < Tile::kRows; down += kAcross) {
      if (down + kAcross > Tile::kRows && line + down >= Tile::kRows) continue;
      const uint32_t to = tile + Tile::offset(line + down, byte);
      if (down == 0 && tensor && from < tensor) {  // cp.async can leave out a chunk's end, but not its start.
        #pragma unroll 1
        for (int i = 0; i < kCopyBytes; ++i) st_shared(to + i, ld_global_if<1>(i >= skew && i < bytes, from + i));
      } else {
        cp_async_zfill<kCopyBytes>(to, from + down * pitch, lines == Tile::kRows || line + down < lines ? bytes : 0);
      }
    }
  }
};

//--- bit_of_field
// Where a field's code lies, before any swizzle. Places has its line of the tile, and its bit in that.
template <typename Tile, typename Places>
__device__ constexpr uint32_t bit_of_field(uint32_t outer, uint32_t k) {
  return Places::line(outer, k) * 8 * Tile::kRowBytes + Places::bit(outer, k);
}

//--- StagedField: lesser, ld_shared, Code, greater, bit_of_field, Bits
// A lane's codes of a field that passes through the ring.
// One load of kLoadBytes brings those of kLoadSlots slots and kLoadTerms terms. With kSkewed, it may start at any bit.
template <typename Tile, typename Places, typename Order, int kSlots, int kLoadBytes, int kLoadSlots, int kLoadTerms,
          bool kSkewed = false>
class StagedField {
 public:
  // For a warp whose part of the tile starts at (outer, k).
  __device__ __forceinline__ StagedField(int outer, int k, int lane, int skew = 0) {
    const uint32_t bit = place(outer + Order::own_outer(lane), k + Order::own_k(lane)) + 8 * skew;
    shift_ = bit % (kSkewed ? 32 : lesser(kLoadBits, 32));
    own_ = Tile::offset(0, (bit - shift_) / kElementBits);
  }

  // Loads whatever the step that starts at this one of the lane's terms needs, and does not have yet.
  __device__ __forceinline__ void load(uint32_t tile, int first) {
    if (first % kLoadTerms != 0) return;
    #pragma unroll
    for (int i = 0; i < kSlots / kLoadSlots * kLoads; ++i) {
      const uint32_t step = place(Order::outer(i / kLoads * kLoadSlots), Order::k(first + i % kLoads * kLoadTerms));
      if constexpr (kSkewed) {
        const uint32_t bit = shift_ + step % 32, from = tile + own_ + (bit / 32 + step / 32) * 4;
        uint32_t words[kWords + 1];
        #pragma unroll
        for (int w = 0; w <= kWords; ++w) words[w] = ld_shared<4>(from + 4 * w).word[0];
        #pragma unroll
        for (int w = 0; w < kWords; ++w) held_[i].word[w] = __funnelshift_r(words[w], words[w + 1], bit);
      } else {
        const uint32_t aligned = Tile::offset(0, (step - step % kLoadBits) / kElementBits);
        held_[i] = ld_shared<kLoadBytes>(tile + Tile::moved(own_, aligned));
      }
    }
  }

  __device__ __forceinline__ Code code(int slot, int term) const {
    const int i = slot / kLoadSlots * kLoads + term / kLoadTerms % kLoads;
    const int bit = kSkewed ? place(Order::outer(slot % kLoadSlots), Order::k(term % kLoadTerms))
                            : place(Order::outer(slot), Order::k(term)) % kLoadBits;
    const uint32_t whole = held_[i].word[bit / 32], word = kSkewed ? whole : whole >> shift_;
    constexpr bool kByBytes = !kSkewed && lanes_bits() % 8 == 0;
    return {word, i * kWords + bit / 32, bit % 32, kByBytes ? whole : word, kByBytes ? shift_ / 8 : 0};
  }

 private:
  static constexpr int kLoadBits = 8 * kLoadBytes, kWords = (kLoadBytes + 3) / 4;
  static constexpr int kElementBits = 8 * sizeof(typename Tile::Element);
  static constexpr int kLoads = greater(Order::kStepTerms / kLoadTerms, 1);  // For a step, of each slot.

  __device__ static constexpr uint32_t place(int outer, int k) { return bit_of_field<Tile, Places>(outer, k); }

  // Those in which the first places of a block's lanes may differ.
  __device__ static constexpr uint32_t lanes_bits() {
    uint32_t bits = 0;
    for (int step = 16; step < 1024; step *= 2) bits |= place(step, 0) | place(0, 2 * step);
    for (int lane = 1; lane < 32; lane *= 2) bits |= place(Order::own_outer(lane), Order::own_k(lane));
    return bits;
  }

  Bits<kLoadBytes> held_[kSlots / kLoadSlots * kLoads];
  uint32_t own_, shift_;  // The second is how far up in a word this lane's codes are.
};

//--- MatrixField: Quarter, ldmatrix_x4, Code, bit_of_field
// Likewise for 16-bit elements that lie along K, in the order of memory. ldmatrix leaves them in the very registers
// that an MMA wants, which for A no other load does.
template <typename Tile, typename Places, typename Order, int kSlots, bool kIsA>
class MatrixField {
 public:
  __device__ __forceinline__ MatrixField(int outer, int k, int lane) {
    const Quarter<kIsA, 16> quarter(lane / 8);
    own_ = offset(outer + Order::own_outer(lane % 8 * 4) + Order::outer(quarter.outer / 8), k + quarter.k);
  }

  __device__ __forceinline__ void load(uint32_t tile, int first) {
    #pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      const int block = i % (kSlots / 2), depth = i / (kSlots / 2);  // In the order in which they are needed.
      const uint32_t step = offset(Order::outer(2 * block), 4 * first + 16 * depth);
      ldmatrix_x4<false>(held_[block][depth], tile + Tile::moved(own_, step));
    }
  }

  __device__ __forceinline__ Code code(int slot, int term) const {
    const int pair = term % Order::kStepTerms / 2, quarter = kIsA ? pair % 2 * 2 + slot % 2 : slot % 2 * 2 + pair % 2;
    return {held_[slot / 2][pair / 2][quarter], pair, term % 2 * 16};
  }

 private:
  static_assert(Order::k(2) == 8, "lanes take a pair each in turn");

  __device__ static constexpr uint32_t offset(int outer, int k) {
    return Tile::offset(0, bit_of_field<Tile, Places>(outer, k) / (8 * sizeof(typename Tile::Element)));
  }

  uint32_t held_[kSlots / 2][2][4];
  uint32_t own_;
};

//--- TransposedField: ldmatrix_x4, Code, bit_of_field
// Likewise where each term has a line, in which eight lanes' codes for kLoadSlots slots are 16 bits each, side by side.
// ldmatrix then gives a lane those of a pair in one word.
template <typename Tile, typename Places, typename Order, int kSlots, int kLoadSlots>
class TransposedField {
 public:
  __device__ __forceinline__ TransposedField(int outer, int k, int lane) {
    const int term = lane / 8 * 2 + lane % 2;  // A matrix is a pair, and has two rows for each of four lanes.
    own_ = Tile::offset(0, place(outer, k + Order::own_k(lane / 2) + Order::k(term)) / kElementBits);
  }

  __device__ __forceinline__ void load(uint32_t tile, int first) {
    #pragma unroll
    for (int i = 0; i < kSlots / kLoadSlots; ++i) {
      const uint32_t step = place(Order::outer(i * kLoadSlots), Order::k(first)) / kElementBits;
      ldmatrix_x4<true>(held_[i], tile + Tile::moved(own_, Tile::offset(0, step)));
    }
  }

  __device__ __forceinline__ Code code(int slot, int term) const {
    const int pair = term % Order::kStepTerms / 2, bit = place(Order::outer(slot % kLoadSlots), 0);
    return {held_[slot / kLoadSlots][pair], pair, term % 2 * 16 + bit};
  }

 private:
  static_assert(Order::high(0) == 1, "a word has neighbouring terms");
  static constexpr int kElementBits = 8 * sizeof(typename Tile::Element);

  __device__ static constexpr uint32_t place(int outer, int k) { return bit_of_field<Tile, Places>(outer, k); }

  uint32_t held_[kSlots / kLoadSlots][4];
  uint32_t own_;
};

//--- HeldField: ld_global_if, Code, ceil_div
// A lane's elements of a tensor that changes rarely along K, and that cp.async cannot stage. Each serves kLoadSlots of
// its slots and kLoadTerms of its kTerms terms in a k-tile. They are loaded from global memory a k-tile ahead.
// With kShared, the four lanes that share a row need the same elements, and each loads a quarter of those.
template <typename T, typename Order, int kSlots, int kTerms, int kLoadSlots, int kLoadTerms, bool kShared = false>
class HeldField {
 public:
  // `at` and `inside` take a place in the tile, of which this warp's part starts at (outer, k).
  template <typename At, typename Inside>
  __device__ __forceinline__ void fetch(At at, Inside inside, int outer, int k, int lane) {
    #pragma unroll
    for (int n = 0; n < kHeld; ++n) {
      const unsigned i = (n * kLanes + unsigned(lane) % kLanes) % kCount, term = i % kLoads * kLoadTerms;
      const int own_outer = outer + Order::own_outer(lane) + Order::outer(i / kLoads * kLoadSlots);
      const int own_k = kShared ? k + kLanes * term : k + Order::own_k(lane) + Order::k(term);
      next_[n] = ld_global_if<sizeof(T)>(inside(own_outer), at(own_outer, own_k)).word[0];
    }
  }

  // What was fetched becomes this k-tile's. The whole warp must call it.
  __device__ __forceinline__ void advance() {
    #pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kShared) now_[i] = __shfl_sync(0xffffffff, next_[i / kLanes], i % kLanes, kLanes);
      else now_[i] = next_[i];
    }
  }

  __device__ __forceinline__ Code code(int slot, int term) const {
    const int i = slot / kLoadSlots * kLoads + term / kLoadTerms;
    return {now_[i], i, 0};
  }

 private:
  static constexpr int kLoads = kTerms / kLoadTerms, kCount = kSlots / kLoadSlots * kLoads;
  static constexpr int kLanes = kShared ? 4 : 1, kHeld = ceil_div(kCount, kLanes);
  uint32_t now_[kCount], next_[kHeld];
};

//--- PairFragments: Quarter
// A warp's kOuter rows of A or columns of B for MMA number `depth` along K. pair(slot, number) computes a register.
template <bool kIsA, int kOuter>
struct PairFragments {
  uint32_t block[kOuter / 16][4];

  template <typename Compute>
  __device__ __forceinline__ PairFragments(Compute pair, int depth) {
    #pragma unroll
    for (int i = 0; i < kOuter / 4; ++i) {
      const Quarter<kIsA, 2> quarter(i % 4);
      block[i / 4][i % 4] = pair(i / 4 * 2 + quarter.outer / 8, 2 * depth + quarter.k).word;
    }
  }
};
