//--- Segments
// A tile of a tensor, as kCount stretches of global memory of up to kLength elements each. Whatever the pitch, they are
// accessed in aligned chunks of 16 bytes. With kShifted, a segment may start inside one, at a multiple of kUnit.
template <typename T, int kCount_, int kLength_, bool kShifted_, int kUnit = 1>
struct Segments {
  using Element = T;
  static constexpr int kCount = kCount_, kLength = kLength_;
  static constexpr int kSegmentBytes = kLength * sizeof(T), kUnitBytes = kUnit * sizeof(T);
  static constexpr bool kShifted = kShifted_;
};

//--- Segment
struct Segment {
  const void *start;
  int place;  // Of its copy, in bytes from the start of the shared tile.
  bool exists;
};

//--- along_segments
// Calls visit(locate(segment, is_first), chunk), with kAlong neighbouring threads on neighbouring chunks, of which one
// is the first. A thread keeps to the same chunks of each segment that it takes, so that its addresses differ mostly
// by constants.
template <int kCount, int kChunks, int kThreads, int kAlong, bool kUnrollAcross, bool kUnrollAlong, typename Locate,
          typename Visit>
__device__ __forceinline__ void along_segments(Locate locate, Visit visit) {
  constexpr int kAcross = kThreads / kAlong < kCount ? kThreads / kAlong : kCount;
  if (kAlong * kAcross < kThreads && threadIdx.x >= kAlong * kAcross) return;
  const int own_segment = kAcross > 1 ? threadIdx.x / kAlong : 0;
  const int own_chunk = kAcross > 1 ? threadIdx.x % kAlong : threadIdx.x;
  #pragma unroll(kUnrollAcross ? (kCount + kAcross - 1) / kAcross : 1)
  for (int segment = 0; segment < kCount; segment += kAcross) {
    if (kCount % kAcross && segment + kAcross > kCount && segment + own_segment >= kCount) continue;
    const auto located = locate(segment + own_segment, own_chunk == 0);
    #pragma unroll(kUnrollAlong ? (kChunks + kAlong - 1) / kAlong : 1)
    for (int chunk = 0; chunk < kChunks; chunk += kAlong) {
      if (chunk + kAlong <= kChunks || chunk + own_chunk < kChunks) visit(located, chunk + own_chunk);
    }
  }
}

//--- threads_along: ceil_div, greater
// For segments that are costly to locate: so few threads to each that every thread has one, but a cache line's worth.
template <int kCount, int kChunks, int kThreads>
constexpr int threads_along = ceil_div(kChunks, ceil_div(kChunks, greater(kThreads / kCount, 8)));

//--- for_each_chunk: along_segments, lesser
// Calls visit(segment, chunk), with as many threads along each segment as it has chunks.
template <int kCount, int kChunks, int kThreads, bool kUnroll, typename Visit>
__device__ __forceinline__ void for_each_chunk(Visit visit) {
  const auto number = [](int segment, bool) { return segment; };
  along_segments<kCount, kChunks, kThreads, lesser(kChunks, kThreads), kUnroll, kUnroll>(number, visit);
}

//--- tabulated: shared_array, for_each_chunk, Segment
// Calls locate() once for each segment, where its arithmetic is too costly to repeat for each chunk.
// Gives a function that looks the answers up, for use after a barrier.
template <typename Tile, int kThreads, typename Locate>
__device__ __forceinline__ auto tabulated(uint32_t table, Locate locate) {
  const void **const starts = shared_array<const void *>(table);
  for_each_chunk<Tile::kCount, 1, kThreads, true>([&](int number, int) {
    const Segment segment = locate(number);
    starts[number] = segment.exists ? segment.start : nullptr;
  });
  return [=](int number) { return Segment{starts[number], locate(number).place, starts[number] != nullptr}; };
}

//--- shift_of: Segment
template <typename Tile>
__device__ __forceinline__ int shift_of(Segment segment) {
  return Tile::kShifted ? reinterpret_cast<uintptr_t>(segment.start) % 16 : 0;
}

//--- chunk_of: Segment
// The address of the chunk that holds a segment's byte. With no shift, that byte is the chunk's first.
template <typename Tile>
__device__ __forceinline__ char *chunk_of(Segment segment, uint32_t byte) {
  const uintptr_t at = reinterpret_cast<uintptr_t>(segment.start) + byte;
  return reinterpret_cast<char *>(Tile::kShifted ? at & ~uintptr_t(15) : at);
}

//--- list_copies: for_each_chunk, Segment, lesser, shared_array, shift_of
// A shifted segment's copy is shifted too. This lists the shared address at which each one's elements start.
// The list fills whole chunks, as the compiler may widen a read of three entries to four.
template <typename Tile, int kThreads, typename Locate>
__device__ __forceinline__ void list_copies(uint32_t tile, uint32_t list, Locate locate) {
  for_each_chunk<(Tile::kCount + 3) / 4 * 4, 1, kThreads, true>([&](int number, int) {
    const Segment segment = locate(Tile::kCount % 4 ? lesser(number, Tile::kCount - 1) : number);
    shared_array<uint32_t>(list)[number] = tile + segment.place + shift_of<Tile>(segment);
  });
}

//--- Readable
// The bytes that may be read, counted from a segment's start.
struct Readable {
  int from;
  int to;
};

//--- Anywhere: Readable, Segment
// For segments that lie inside a tensor which starts on a chunk's boundary.
struct Anywhere {
  static constexpr bool kLimits = false;
  __device__ Readable operator()(Segment, int bytes) const { return {-16, bytes}; }
};

//--- WithinTensor: Readable, Segment, greater, lesser
struct WithinTensor {
  static constexpr bool kLimits = true;
  const void *start;
  const void *end;
  __device__ Readable operator()(Segment segment, int bytes) const {
    const auto near = [&](const void *edge) {
      return int(greater(lesser(intptr_t(edge) - intptr_t(segment.start), bytes), -16));
    };
    return {near(start), near(end)};
  }
};

//--- WithinSegment: Readable, Segment
// For a tensor whose other parts other blocks may be writing.
struct WithinSegment {
  static constexpr bool kLimits = true;
  __device__ Readable operator()(Segment, int bytes) const { return {0, bytes}; }
};

//--- load_segments: for_each_chunk, Segment, shift_of, greater, lesser, cp_async_zfill, chunk_of, Readable, st_shared, ld_global, Bits
// The whole block starts copying the first `length` elements of each segment. The rest becomes zero.
// With `is_full`, every segment exists and has its whole length.
template <typename Tile, int kThreads, bool kUnroll, typename Locate, typename Limit>
__device__ __forceinline__ void load_segments(uint32_t tile, Locate locate, int length, bool is_full, Limit limit) {
  constexpr int kSize = sizeof(typename Tile::Element);
  constexpr int kChunks = (Tile::kSegmentBytes + (Tile::kShifted ? 16 - Tile::kUnitBytes : 0) + 15) / 16;
  if (!Limit::kLimits && is_full) {
    return for_each_chunk<Tile::kCount, kChunks, kThreads, kUnroll>([&](int number, int chunk) {
      const Segment segment = locate(number);
      const int left = Tile::kSegmentBytes - 16 * chunk + shift_of<Tile>(segment);
      const bool is_even = !Tile::kShifted && Tile::kSegmentBytes % 16 == 0;
      const int bytes = is_even ? 16 : greater(lesser(left, 16), 0);
      cp_async_zfill<16>(tile + segment.place + 16 * chunk, chunk_of<Tile>(segment, 16 * chunk), bytes);
    });
  }
  for_each_chunk<Tile::kCount, kChunks, kThreads, kUnroll>([&](int number, int chunk) {
    const Segment segment = locate(number);
    const Readable readable = limit(segment, length * kSize);
    const int position = 16 * chunk - shift_of<Tile>(segment);
    const int bytes = segment.exists ? greater(lesser(readable.to - position, 16), 0) : 0;
    const char *const from = static_cast<const char *>(segment.start) + position;
    const uint32_t to = tile + segment.place + 16 * chunk;
    if (!Limit::kLimits || position >= readable.from) {
      cp_async_zfill<16>(to, from, bytes);
    } else {  // cp.async can leave out a chunk's end, but not its start.
      #pragma unroll 1
      for (int i = 0; i < 16; i += kSize) {
        const bool is_read = position + i >= readable.from && i < bytes;
        st_shared(to + i, is_read ? ld_global<kSize>(from + i) : Bits<kSize>());
      }
    }
  });
}

//--- gather_vector: Vector, ld_shared, <cstring>, <type_traits>
// Reads a vector from shared memory, kWidth elements at a time.
template <int kCount, int kWidth = 1, typename At>
__device__ __forceinline__ auto gather_vector(At at) {
  Vector<std::remove_pointer_t<decltype(at(0))>, kCount> vector;
  #pragma unroll
  for (int e = 0; e < kCount; e += kWidth) {
    if constexpr (kWidth == 1) {
      vector.at[e] = *at(e);
    } else {
      const auto bits = ld_shared<kWidth * sizeof(vector.at[0])>(__cvta_generic_to_shared(at(e)));
      memcpy(&vector.at[e], &bits, kWidth * sizeof(vector.at[0]));
    }
  }
  return vector;
}

//--- zero_if_negative: Margins
// For an element that may be padding: each margin is its distance from one of the tensor's edges.
template <typename T, typename... Margins>
__device__ __forceinline__ T zero_if_negative(T value, Margins... margins) {
  return (margins | ...) < 0 ? T{} : value;
}

//--- clear_segment_ends: for_each_chunk, st_shared, Bits
// Results are read back in whole chunks, so those that a segment only partly fills start as zero.
template <typename Tile, int kThreads, typename Locate>
__device__ __forceinline__ void clear_segment_ends(uint32_t tile, Locate locate) {
  for_each_chunk<Tile::kCount, 1, kThreads, false>([&](int number, int) {
    st_shared(tile + locate(number).place + Tile::kSegmentBytes / 16 * 16, Bits<16>());
  });
}

//--- read_chunk: Bits, ld_shared, window
// The 16 bytes that start `shift` bytes into one of the first kChunks chunks of a shared segment.
template <typename Tile, int kChunks>
__device__ __forceinline__ Bits<16> read_chunk(uint32_t segment, int chunk, int shift) {
  const Bits<16> low = ld_shared<16>(segment + 16 * chunk);
  if constexpr (!Tile::kShifted) return low;
  const bool has_next = 16 * kChunks < Tile::kSegmentBytes || 16 * chunk + 16 < Tile::kSegmentBytes;
  return window<Tile::kUnitBytes>(low, ld_shared<16>(segment + 16 * chunk + 16 * has_next), shift);
}

//--- store_part: Bits, st_global, <cstring>
// Stores the first `bytes` of a chunk, under 16, in aligned parts: ever wider up to a boundary, then ever narrower.
template <int kLeast, int kBytes = kLeast>
__device__ __forceinline__ void store_part(char *&to, Bits<16> &bits, int &bytes) {
  const auto store_next = [&] {
    Bits<kBytes> part;
    memcpy(&part, &bits, sizeof(part));
    st_global(to, part);
    to += kBytes;
    bytes -= kBytes;
    #pragma unroll
    for (int i = 0; i < 4; ++i) {
      bits.word[i] = __funnelshift_r(bits.word[(i + kBytes / 4) % 4], bits.word[(i + 1) % 4], kBytes % 4 * 8);
    }
  };
  if (reinterpret_cast<uintptr_t>(to) & kBytes && bytes >= kBytes) store_next();
  if constexpr (kBytes < 8) store_part<kLeast, 2 * kBytes>(to, bits, bytes);
  if (bytes >= kBytes) store_next();
}

//--- store_segments: Segment, shift_of, greater, lesser, along_segments, Bits, read_chunk, chunk_of, st_global, st_global_if, store_part
// The whole block stores the first `length` elements of each segment. Only chunks that start in the first
// kOwned are this tile's; and what comes before the first chunk is the previous tile's, if `follows`.
template <typename Tile, int kThreads, bool kUnroll, int kOwned = Tile::kLength, int kMostAlong = kThreads,
          typename Locate>
__device__ __forceinline__ void store_segments(uint32_t tile, Locate locate, int length, bool is_full,
                                               bool follows = false) {
  constexpr int kSize = sizeof(typename Tile::Element);
  constexpr int kOwnedBytes = kOwned * kSize;
  constexpr int kChunks = kOwnedBytes < Tile::kSegmentBytes ? (kOwnedBytes + 15) / 16 : kOwnedBytes / 16;
  const int end = length * kSize;
  const auto head_of = [](Segment segment) { return -shift_of<Tile>(segment) & 15; };
  const auto store_chunks = [&](auto store) {
    constexpr int kVisited = greater(kChunks, 1), kAlong = lesser(kVisited, kMostAlong);
    const auto at = [&](int number, bool) { return locate(number); };
    along_segments<Tile::kCount, kVisited, kThreads, kAlong, kUnroll, kUnroll>(at, [&](Segment segment, int chunk) {
      const int head = head_of(segment), position = head + 16 * chunk;
      const Bits<16> bits = read_chunk<Tile, kChunks>(tile + segment.place, chunk, head);
      store(segment.exists, position, chunk_of<Tile>(segment, 16 * chunk + 15 * Tile::kShifted), bits);
    });
  };
  constexpr bool kEven = Tile::kShifted ? kOwnedBytes % 16 == 0 && kOwnedBytes < Tile::kSegmentBytes : kChunks > 0;
  if (kEven && is_full) {
    store_chunks([](bool, int, char *to, Bits<16> bits) { st_global(to, bits); });
  } else if (kChunks > 0) {
    const int last = lesser(end - 16, kOwnedBytes - 1);
    store_chunks([&](bool exists, int position, char *to, Bits<16> bits) {
      st_global_if(exists & (position <= last), to, bits);
    });
  }

  // The ends, a thread to each: first every segment's tail, then its head.
  if (Tile::kShifted ? follows && end >= kOwnedBytes + 16 - kSize : end % 16 == 0) return;
  const int ends = Tile::kShifted && !follows ? 2 * Tile::kCount : Tile::kCount;
  #pragma unroll 1
  for (int number = threadIdx.x; number < ends; number += kThreads) {
    const bool is_head = number >= Tile::kCount;
    const Segment segment = locate(is_head ? number - Tile::kCount : number);
    const int head = head_of(segment);
    const int position = is_head ? 0 : head + (greater(end - head, 0) & -16);
    int bytes = is_head ? lesser(head, end) : end - position;
    if (segment.exists && bytes > 0 && position < kOwnedBytes) {
      auto bits = read_chunk<Tile, kChunks + 1>(tile + segment.place, position >> 4, position & 15);
      char *to = (char *)segment.start + position;
      store_part<kSize>(to, bits, bytes);
    }
  }
}

//--- StagedRows: st_shared, Bits, Segment, threads_along, store_segments, Segments, <cstring>
// Results that wait in shared memory, kCount rows of up to kLength elements, to be stored in chunks at any pitch.
template <typename T, int kCount, int kLength, int kThreads>
class StagedRows {
  static constexpr int kPitch = (kLength * sizeof(T) + 15) / 16 * 16;

 public:
  static constexpr int kBytes = kCount * kPitch;

  // Rows are read back in whole chunks, some of which no thread may write. A barrier must precede the first `write`.
  __device__ __forceinline__ explicit StagedRows(uint32_t tile) : tile_(tile) {
    #pragma unroll 1
    for (int at = 16 * threadIdx.x; at < kBytes; at += 16 * kThreads) st_shared(tile + at, Bits<16>());
  }

  template <int kVecSize>
  __device__ __forceinline__ void write(const T *vector, int row, int column) const {
    Bits<kVecSize * sizeof(T)> bits = {};
    memcpy(&bits, vector, kVecSize * sizeof(T));
    st_shared(tile_ + row * kPitch + column * sizeof(T), bits);
  }

  // After a barrier, the whole block stores the first `length` elements of each row that exists(row), at start(row).
  template <typename Start, typename Exists>
  __device__ __forceinline__ void store(Start start, Exists exists, int length) const {
    const auto locate = [&](int row) { return Segment{start(row), row * kPitch, exists(row)}; };
    constexpr int kAlong = threads_along<kCount, kPitch / 16, kThreads>;
    store_segments<Segments<T, kCount, kLength, true>, kThreads, true, kLength, kAlong>(tile_, locate, length, false);
  }

 private:
  const uint32_t tile_;
};
