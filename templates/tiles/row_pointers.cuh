//--- Margins: packed, greater, lesser, <type_traits>
// kCount tests of the form `own + step >= 0`, made together in the fields of one word. They say if a pixel's tap is
// inside an image. A row has its `own` for a whole tile, and a k-tile's steps are from 0 to kReach.
template <int kCount, int kReach>
struct Margins {
  __host__ __device__ static constexpr int bits(int value) { return value ? 1 + bits(value / 2) : 0; }
  static constexpr int kFieldBits = bits(kReach) + 1, kPass = 1 << bits(kReach);  // A field's top bit is its test.
  static constexpr bool kIsSteady = kReach == 0;  // Whether a row has the same verdict in every k-tile.
  using Word = std::conditional_t<kCount * kFieldBits < 32, uint32_t, uint64_t>;

  template <typename... Fields>
  __device__ static constexpr Word packed(Fields... fields) {
    Word word = 0;
    ((word = (word << kFieldBits) + Word(fields)), ...);
    return word;
  }

  // Beyond the steps' reach all values are alike, so each fits its field, and no sum carries into the next.
  template <typename... Own>
  __device__ static constexpr Word of_row(Own... own) { return packed(kPass + greater(lesser(own, 0), -kPass)...); }

  // Where K does not exist, every row fails by the bit above the fields, which no sum has. So a row takes one test.
  __device__ static __forceinline__ bool pass(Word row, Word steps, bool exists) {
    Word tests = Word(!exists) << kCount * kFieldBits;
    #pragma unroll
    for (int field = 0; field < kCount; ++field) tests |= Word(kPass) << field * kFieldBits;
    return (~(row + (exists ? steps : 0)) & tests) == 0;
  }
};

//--- RowPointers: Share, kept, start_copies, cp_async_zfill, cp_async
// A thread's copies of a K-major tile whose rows may lie anywhere, as an image's pixels or gathered rows do. Where each
// row starts is worked out once for a tile. All of a thread's copies have one `column`, so a k-tile adds one step.
template <typename Tile, typename A, int kThreads, typename Tests>
class RowPointers {
  using Own = Share<Tile, A, kThreads>;
  using Word = typename Tests::Word;
  static_assert(kThreads % Own::kRowAccesses == 0, "a thread keeps to one column");

 public:
  const int column = Own(0).column;

  // `at` and `inside` are those of a row's start, and margins(row) is its word of `Tests`.
  template <typename At, typename Inside, typename OfRow>
  __device__ __forceinline__ RowPointers(At at, Inside inside, OfRow margins, int top = 0) {
    #pragma unroll
    for (int round = 0; round < Own::kRounds; ++round) {
      const int row = Own::is_empty() ? top : top + Own(round).row;
      starts_[round] = kept(at(row, 0));
      const Word own = inside(row, 0) ? margins(row) : 0;  // No step makes zeros pass.
      if constexpr (Tests::kIsSteady) margins_[0] |= Word(Tests::pass(own, 0, true)) << round;
      else margins_[round] = own;
    }
  }

  // exists(k) says whether the k-tile has that column. Elements that do not exist become zero.
  template <bool kCut, typename Step, typename Exists>
  __device__ __forceinline__ void start_copies(uint32_t tile, Step step, Word steps, Exists exists) const {
    if (Own::is_empty()) return;
    int count = 0;
    #pragma unroll
    for (int e = 0; e < (kCut ? A::kWidth : 1); ++e) count += exists(column + e);
    #pragma unroll
    for (int round = 0; round < Own::kRounds; ++round) {
      const uint32_t to = tile + Own(round).offset;
      bool lies_within;
      if constexpr (Tests::kIsSteady) lies_within = (count > 0 ? margins_[0] : 0) >> round & 1;
      else lies_within = Tests::pass(margins_[round], steps, count > 0);
      if constexpr (kCut) cp_async_zfill<A::kBytes>(to, starts_[round] + step, lies_within * count * sizeof(**starts_));
      else cp_async<A::kBytes>(to, starts_[round] + step, !lies_within);
    }
  }

 private:
  const typename A::Element *starts_[Own::kRounds];
  Word margins_[Tests::kIsSteady ? 1 : Own::kRounds] = {};  // Steady ones have a bit each.
};
