//--- prefetch_lines
// kThreads threads ask L2 for a tile whose rows are contiguous, a line at a time.
template <int kRows, int kColumns, int kThreads, typename At, typename Inside>
__device__ __forceinline__ void prefetch_lines(At at, Inside inside, int top = 0, int left = 0) {
  constexpr int kLine = 128 / sizeof(*at(0, 0));
  constexpr int kRowLines = (kColumns + kLine - 1) / kLine;
  #pragma unroll
  for (int first = 0; first < kRows * kRowLines; first += kThreads) {
    const int line = first + threadIdx.x % kThreads, row = top + line / kRowLines;
    const int column = left + line % kRowLines * kLine;
    if (line < kRows * kRowLines && inside(row, column)) {
      asm volatile("prefetch.global.L2 [%0];" :: "l"(at(row, column)));
    }
  }
}

//--- Swizzled
// For layouts that permute only the chunks within a line, by XOR.
template <int kLineBytes = 128>
struct Swizzled {
  // The offset of the sum of two positions that have no bit in common, from the offset of each.
  // With `step` a constant, most of it becomes an instruction's immediate.
  __device__ static constexpr uint32_t moved(uint32_t base, uint32_t step) {
    return (base ^ (step % kLineBytes)) + step / kLineBytes * kLineBytes;
  }
};

//--- SharedTile: Swizzled
// A row-major tile in shared memory, whose readers take the same column from eight rows that are
// kRowStep apart. Those would all meet in one bank, so the 16-byte chunks of each 128-byte line are
// swizzled: a chunk's place in its line is XORed with the number of its row. With kPairs, the readers
// take two chunks from each of four rows.
template <typename T, int kRows_, int kColumns_, int kRowStep = 1, bool kPairs = false>
struct SharedTile : Swizzled<> {
  using Element = T;
  static constexpr int kRows = kRows_;
  static constexpr int kColumns = kColumns_;
  static constexpr int kRowBytes = kColumns * sizeof(T);
  static constexpr int kBytes = (kRows * kRowBytes + 127) / 128 * 128;
  static constexpr int kPeriod = kRowStep * kRowBytes < 128 ? 128 : kRowStep * kRowBytes;
  // Where fewer than eight rows are that far apart, the other readers take the next chunks.
  static constexpr int kSpread = kRowStep > 1 && kRowStep * kRowBytes >= 128 && kRows < 8 * kRowStep
                                     ? 8 * kRowStep / kRows : 1 + kPairs;
  static_assert((kRows & (kRows - 1)) == 0 && (kColumns & (kColumns - 1)) == 0, "the swizzle works on bits");

  __device__ static constexpr uint32_t offset(uint32_t row, uint32_t column) {
    const uint32_t plain = row * kRowBytes + column * sizeof(T);
    return plain ^ (plain / kPeriod * kSpread % 8 * 16);
  }
};

//--- read_vector: Vector, Bits, ld_shared, <cstring>
// Loads a vector from a row of a shared tile, with accesses of up to kMostBytes.
template <typename Tile, int kCount, int kMostBytes = 16>
__device__ __forceinline__ Vector<typename Tile::Element, kCount> read_vector(uint32_t tile, uint32_t offset) {
  Vector<typename Tile::Element, kCount> vector;
  constexpr int kBytes = sizeof(vector) < kMostBytes ? sizeof(vector) : kMostBytes;
  #pragma unroll
  for (int e = 0; e < kCount; e += kBytes / sizeof(vector.at[0])) {
    const Bits<kBytes> bits = ld_shared<kBytes>(tile + Tile::moved(offset, Tile::offset(0, e)));
    memcpy(&vector.at[e], &bits, kBytes);
  }
  return vector;
}

//--- Share
// A thread's accesses of a tile that the whole block copies, neighbouring threads taking neighbouring accesses.
template <typename Tile, typename A, int kThreads>
struct Share {
  static constexpr int kRowAccesses = Tile::kColumns / A::kWidth;
  static constexpr int kAccesses = Tile::kRows * kRowAccesses;
  static constexpr int kRounds = (kAccesses + kThreads - 1) / kThreads;
  int row, column;
  uint32_t offset;

  __device__ static bool is_empty() { return kAccesses < kThreads && threadIdx.x >= kAccesses; }

  __device__ __forceinline__ explicit Share(int round) {
    const int own_row = threadIdx.x / kRowAccesses, own_column = threadIdx.x % kRowAccesses * A::kWidth;
    const int down = round * kThreads / kRowAccesses, right = round * kThreads % kRowAccesses * A::kWidth;
    row = own_row + down;
    column = own_column + right;
    offset = Tile::moved(Tile::offset(own_row, own_column), Tile::offset(down, right));
  }
};

//--- HeldCopies: Share, Bits, ld_global_if, st_shared
// cp.async moves at least 4 bytes. Smaller accesses go through registers, kCount rounds of them at a time.
template <typename Tile, typename A, int kThreads, int kCount = Share<Tile, A, kThreads>::kRounds>
struct HeldCopies {
  using Own = Share<Tile, A, kThreads>;
  static_assert(A::kBytes <= 16);
  Bits<A::kBytes> held[kCount];

  template <typename At, typename Inside>
  __device__ __forceinline__ void load(At at, Inside inside, int first = 0, int top = 0, int left = 0) {
    #pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int row = top + Own(first + i).row, column = left + Own(first + i).column;
      const bool has_first = !Own::is_empty() & inside(row, column);
      if constexpr (A::kCut) {  // Its elements are of a byte each, and the last ones may not exist.
        held[i] = {ld_global_if<1>(has_first, at(row, column)).word[0]};
        #pragma unroll
        for (int e = 1; e < A::kWidth; ++e) {
          const auto element = ld_global_if<1>(has_first & inside(row, column + e), at(row, column + e));
          held[i].word[e / 4] |= element.word[0] << e % 4 * 8;
        }
      } else {
        held[i] = ld_global_if<A::kBytes>(has_first, at(row, column));
      }
    }
  }

  __device__ __forceinline__ void store(uint32_t tile, int first = 0) const {
    if (Own::is_empty()) return;
    #pragma unroll
    for (int i = 0; i < kCount; ++i) st_shared(tile + Own(first + i).offset, held[i]);
  }
};

//--- copy_through_registers: Share, lesser, HeldCopies
// The whole block copies a tile to shared memory, in accesses that are too small for cp.async.
template <typename Tile, typename A, int kThreads, bool kUnroll, typename At, typename Inside>
__device__ __forceinline__ void copy_through_registers(uint32_t tile, At at, Inside inside, int top = 0, int left = 0) {
  using Own = Share<Tile, A, kThreads>;
  constexpr int kBatch = lesser(Own::kRounds, 8);
  if (Own::is_empty()) return;
  #pragma unroll(kUnroll ? Own::kRounds : 1)
  for (int round = 0; round < Own::kRounds; round += kBatch) {
    HeldCopies<Tile, A, kThreads, kBatch> batch;
    batch.load(at, inside, round, top, left);
    batch.store(tile, round);
  }
}

//--- start_copies: Share, cp_async_zfill, cp_async
// The whole block starts copying a tile to shared memory. Elements that do not exist become zero.
template <typename Tile, typename A, int kThreads, bool kUnroll, typename At, typename Inside>
__device__ __forceinline__ void start_copies(uint32_t tile, At at, Inside inside, int top = 0, int left = 0) {
  using Own = Share<Tile, A, kThreads>;
  if (Own::is_empty()) return;
  #pragma unroll(kUnroll ? Own::kRounds : 1)
  for (int round = 0; round < Own::kRounds; ++round) {
    const Own own(round);
    const int row = top + own.row, column = left + own.column;
    if constexpr (A::kCut) {
      int count = 0;
      #pragma unroll
      for (int e = 0; e < A::kWidth; ++e) count += inside(row, column + e);
      cp_async_zfill<A::kBytes>(tile + own.offset, at(row, column), count * sizeof(typename A::Element));
    } else {
      cp_async<A::kBytes>(tile + own.offset, at(row, column), !inside(row, column));
    }
  }
}

//--- ThreadVectors: lesser, Vector, ld_shared, <cstring>
// A tile in which each thread has kCount vectors that only it writes and reads, so that no barrier is
// needed. Neighbouring threads have neighbouring accesses, which fall in different banks.
template <typename T, int kVecSize_, int kCount, int kThreads>
struct ThreadVectors {
  static constexpr int kVecSize = kVecSize_, kBytes = kThreads * kCount * kVecSize * sizeof(T);
  static constexpr int kWidth = lesser(kVecSize, int(16 / sizeof(T)));

  __device__ static uint32_t offset(int u, int e) {
    return ((u * kVecSize + e - e % kWidth) * kThreads + threadIdx.x * kWidth + e % kWidth) * sizeof(T);
  }

  __device__ __forceinline__ static Vector<T, kVecSize> read(uint32_t tile, int u) {
    Vector<T, kVecSize> vector;
    #pragma unroll
    for (int e = 0; e < kVecSize; e += kWidth) {
      const auto bits = ld_shared<kWidth * sizeof(T)>(tile + offset(u, e));
      memcpy(&vector.at[e], &bits, kWidth * sizeof(T));
    }
    return vector;
  }
};

//--- copy_vector: cp_async
// Starts copying a thread's vector u into its tile. Elements that do not exist become zero.
template <typename Tile, typename A, typename At, typename Inside>
__device__ __forceinline__ void copy_vector(uint32_t tile, int u, At at, Inside inside, int across, int along) {
  static_assert(A::kBytes >= 4 && !A::kCut, "cp.async moves 4 bytes or more, and takes all of them or none");
  constexpr bool kBypass = A::kWidth == Tile::kVecSize;  // A vector's pieces share sectors, which L1 then loads once.
  #pragma unroll
  for (int e = 0; e < Tile::kVecSize; e += A::kWidth) {
    cp_async<A::kBytes, kBypass>(tile + Tile::offset(u, e), at(across, along + e), !inside(across, along + e));
  }
}

//--- copy_between: cp_async, load_between, Bits, st_shared, <cstring>
// Like copy_vector. An access that an edge cuts, or that is too narrow for cp.async, goes through registers.
template <typename Tile, typename A, typename At, typename Inside>
__device__ __forceinline__ void copy_between(uint32_t tile, int u, At at, Inside inside, int across, int along) {
  #pragma unroll
  for (int e = 0; e < Tile::kVecSize; e += A::kWidth) {
    if constexpr (A::kBytes >= 4) {
      if (inside(across, along + e) && inside(across, along + e + A::kWidth - 1)) {
        cp_async<A::kBytes>(tile + Tile::offset(u, e), at(across, along + e), false);
        continue;
      }
    }
    const auto vector = load_between<A, A::kWidth>(at, inside, across, along + e);
    Bits<A::kBytes> bits = {};
    memcpy(&bits, &vector, A::kBytes);
    st_shared(tile + Tile::offset(u, e), bits);
  }
}
