//--- Place
template <typename Index>
struct Place {
  Index plane, row, column;
  __device__ Place(Index plane, Index row, Index column) : plane(plane), row(row), column(column) {}
};

//--- Wanted
// The part of a halo tile that some output needs.
struct Wanted {
  int first_plane, planes, rows, columns;
  int first_column = 0;
  int strip_planes = 0;  // If not 0, the tile's rows are strips of the tensor's one row, so many planes apart.
};

//--- repeated: Bits
// Some bits, over and over.
template <int kBytes, int kSize>
__device__ __forceinline__ Bits<kBytes> repeated(Bits<kSize> one) {
  Bits<kBytes> vector;
  #pragma unroll
  for (int w = 0; w < (kBytes + 3) / 4; ++w) {
    vector.word[w] = one.word[w % ((kSize + 3) / 4)] * (kSize == 1 ? 0x01010101 : kSize == 2 ? 0x10001 : 1);
  }
  return vector;
}

//--- each_halo_vector
// Calls visit(row, column). Neighbouring threads take neighbouring vectors, each in every plane.
template <int kRows, int kColumns, int kWidth, int kThreads, bool kUnroll, typename Visit>
__device__ __forceinline__ void each_halo_vector(Visit visit) {
  constexpr int kRowVectors = kColumns / kWidth;
  constexpr int kRounds = (kRows * kRowVectors + kThreads - 1) / kThreads;
  #pragma unroll(kUnroll && kRounds <= 4 ? kRounds : 1)
  for (int round = 0; round < kRounds; ++round) {
    const uint32_t vector = round * kThreads + threadIdx.x;
    if (vector < kRows * kRowVectors) visit(vector / kRowVectors, vector % kRowVectors * kWidth);
  }
}

//--- ChunkPart: ld_global_if, st_shared, Bits
// Some bytes at the start or the end of an aligned chunk, but not all, in one access for each bit of their number.
template <int kLeast, int kBytes, bool kExists = (kBytes >= kLeast)>
class ChunkPart {
 public:
  __device__ __forceinline__ ChunkPart(const void *chunk, int bytes, bool is_at_end, int chunk_bytes = 2 * kBytes)
      : is_wanted_(bytes & kBytes),
        offset_((bytes & -2 * kBytes) ^ (is_at_end ? chunk_bytes - kBytes : 0)),  // The wider ones lie further out.
        bits_(ld_global_if<kBytes>(is_wanted_, static_cast<const char *>(chunk) + offset_)),
        narrower_(chunk, bytes, is_at_end, chunk_bytes) {}

  __device__ __forceinline__ void store(uint32_t chunk) const {
    if (is_wanted_) st_shared(chunk + offset_, bits_);
    narrower_.store(chunk);
  }

 private:
  const bool is_wanted_;
  const uint32_t offset_;
  const Bits<kBytes> bits_;
  const ChunkPart<kLeast, kBytes / 2> narrower_;
};

template <int kLeast, int kBytes>
struct ChunkPart<kLeast, kBytes, false> {
  __device__ ChunkPart(const void *, int, bool, int) {}
  __device__ void store(uint32_t) const {}
};

//--- HaloLines: Place, Wanted, greater, lesser, Bits, cp_async, st_shared, repeated, padding_bits, moved_column, ChunkPart, ld_global
// The lines of a halo tile, each one row of one plane, in chunks of kWidth elements that are aligned in the tensor.
// With a kShift, the tensor has one plane, and the tile's planes are stretches of it that start so many columns apart.
// Nothing outside a row of the tensor is read; nor, with kIsExclusive, outside the tile.
template <typename T, int kWidth, int kPlanes, int kRows, int kColumns, int kShift, bool kIsShifted, bool kIsExclusive>
struct HaloLines {
  static constexpr int kSize = sizeof(T), kChunkBytes = kWidth * kSize, kCount = kPlanes * kRows;
  static constexpr int kPitch = kIsShifted ? (kColumns + 2 * (kWidth - 1)) / kWidth * kWidth : kColumns;
  static constexpr int kReach = kColumns + (kPlanes - 1) * kShift;

  // Its chunks go by their columns in shared memory, which are `shift` more than the tile's.
  struct Line {
    uint32_t copy;
    const T *start;
    int shift;
    int from, to;  // The columns of the tile that a chunk may hold.
    int columns;   // Those that are wanted.
    bool exists;

    __device__ __forceinline__ Line(uint32_t copy, const T *start, int from, int to, int columns, bool exists)
        : copy(copy), start(start), shift(kIsShifted ? uint32_t(uintptr_t(start)) % kChunkBytes / kSize : 0),
          from(from), to(to), columns(columns), exists(exists) {}
    __device__ __forceinline__ uint32_t place(int column) const { return copy + column * kSize; }
    __device__ __forceinline__ const T *chunk(int column) const {
      return reinterpret_cast<const T *>(uintptr_t(start) & -uintptr_t(kIsShifted ? kChunkBytes : 1)) + column;
    }
    __device__ __forceinline__ bool is_wanted(int column) const { return column < columns + shift; }
    __device__ __forceinline__ bool is_cut(int column) const {
      return is_wanted(column) & ((column < from + shift) | (column > to + shift - kWidth));
    }
  };

  // Whether every plane is wanted, and is inside the tensor.
  template <typename Index>
  __device__ __forceinline__ static bool has_planes(Place<Index> origin, Place<Index> extent, Wanted wanted) {
    return wanted.first_plane <= 0 && wanted.planes >= kPlanes && origin.plane >= 0 &&
           origin.plane + (kShift ? 1 : kPlanes) + (kRows - 1) * wanted.strip_planes <= extent.plane;
  }

  template <typename Index>
  __device__ __forceinline__ static bool has_rows(Place<Index> origin, Place<Index> extent, Wanted wanted) {
    return wanted.rows >= kRows && origin.row >= 0 && origin.row + kRows <= extent.row;
  }

  // Whether no chunk passes an end of the tensor's rows.
  template <typename Index>
  __device__ __forceinline__ static bool has_columns(Place<Index> origin, Place<Index> extent) {
    constexpr int kMargin = kIsShifted ? kWidth : 0;
    return !kIsExclusive && origin.column >= kMargin && origin.column + kReach + 2 * kMargin <= extent.column;
  }

  // Where a line starts, before any edge moves it.
  template <typename Index>
  __device__ __forceinline__ static Place<Index> start_of(int plane, int row, Place<Index> origin, Wanted wanted) {
    return {origin.plane + (kShift ? 0 : plane) + row * wanted.strip_planes, origin.row + row,
            origin.column + plane * kShift};
  }

  template <typename Edge, typename At, typename Index>
  __device__ __forceinline__ static Line locate(uint32_t tile, uint32_t number, At at, Place<Index> origin,
                                                Place<Index> extent, Wanted wanted) {
    const int plane = number / kRows, row = number % kRows;
    const Place<Index> start = start_of(plane, row, origin, wanted);
    const Index p = Edge::moved(start.plane, extent.plane), r = Edge::moved(start.row, extent.row);
    const bool lies_within = !Edge::kIsPadded || ((0 <= p) & (p < extent.plane) & (0 <= r) & (r < extent.row));
    const bool exists = lies_within & (wanted.first_plane <= plane) & (plane < wanted.planes) & (row < wanted.rows);
    const int columns = greater(lesser(wanted.columns - plane * kShift, kColumns), 0);
    const int from = greater(lesser(-start.column, kPitch), kIsExclusive ? 0 : -kWidth);
    const int to = greater(lesser(extent.column - start.column, kIsExclusive ? columns : kPitch), from);
    return Line(tile + number * kPitch * kSize, at(p, r, 0) + start.column, from, to, columns, exists);
  }

  // Starts a copy of kBytes, if the tensor `has` them, or else fills in `number`.
  template <int kBytes>
  __device__ __forceinline__ static void copy(uint32_t to, const T *from, bool has, Bits<kSize> number) {
    if (has || (number.word[0] | number.word[(kSize - 1) / 4]) == 0) {
      cp_async<kBytes>(to, from, !has);
    } else {
      st_shared(to, repeated<kBytes>(number));
    }
  }

  // A thread to each end of a line fills the chunks that are cut there. The whole block calls this.
  template <int kThreads, typename At, typename Edge, typename Index>
  __device__ __forceinline__ static void copy_ends(uint32_t tile, At at, Edge edge, Place<Index> origin,
                                                   Place<Index> extent, Wanted wanted) {
    const Bits<kSize> number = padding_bits<T>(edge);
    #pragma unroll 1
    for (uint32_t own = threadIdx.x; own < 2 * kCount; own += kThreads) {
      const bool is_tail = own % 2;
      const Line line = locate<Edge>(tile, own / 2, at, origin, extent, wanted);
      const Index first = origin.column + int(own / 2 / kRows) * kShift;
      const int low = line.from + line.shift, high = line.to + line.shift, last = line.columns + line.shift;
      const int head = (low + kWidth - 1) & -kWidth, tail = greater(head, high & -kWidth);
      const int begin = is_tail ? greater(tail, 0) : 0, end = is_tail ? last : lesser(head, last);
      const auto source = [&](int column) {
        return line.start + (moved_column<Edge>(first + (column - line.shift), extent.column) - first);
      };
      int from = greater(begin, wanted.first_column + line.shift), to = end;  // What the tensor gives.
      if constexpr (Edge::kIsPadded) from = greater(from, low), to = lesser(to, high);

      if constexpr (kSize >= 4) {
        #pragma unroll 1
        for (int column = begin; column < end; column += kWidth) {
          #pragma unroll
          for (int e = 0; e < kWidth; ++e) {
            const bool has = line.exists & (from <= column + e) & (column + e < to);
            copy<kSize>(line.place(column + e), source(column + e), has, number);
          }
        }
      } else {  // cp.async cannot move an element. A cut chunk's part of the row takes a load of each width.
        const int cut = is_tail ? tail : head - kWidth;
        const bool has_part = line.exists & (head <= high) & (begin <= cut) & (cut < end);
        const int count = !has_part ? 0 : is_tail ? high - tail : head - low;
        const ChunkPart<kSize, kChunkBytes / 2> part(line.chunk(cut), count * kSize, /*is_at_end=*/!is_tail);
        #pragma unroll 1
        for (int column = begin; column < end; column += kWidth) {
          st_shared(line.place(column), repeated<kChunkBytes>(number));
        }
        // What is left lies past the row, or in a row so short that it reaches no boundary.
        constexpr int kTogether = 4;
        from = is_tail ? greater(from, tail + count) : from;
        to = is_tail ? to : lesser(to, head - count);
        #pragma unroll 1
        for (int column = from; line.exists && column < to; column += kTogether) {
          Bits<kSize> held[kTogether];
          #pragma unroll
          for (int e = 0; e < kTogether; ++e) held[e] = ld_global<kSize>(source(lesser(column + e, to - 1)));
          #pragma unroll
          for (int e = 0; e < kTogether; ++e) st_shared(line.place(lesser(column + e, to - 1)), held[e]);
        }
        part.store(line.place(cut));
      }
    }
  }
};

//--- HaloTile: Vector, read_vector, Place, Wanted, each_halo_vector, HaloLines, Bits, ld_global, repeated, st_shared, moved_column, greater, lesser, padding_bits
// A tile of a tensor with its halo, in shared memory, copied in the aligned vectors of the Access A. What lies past
// the tensor's edges is filled in here, so that readers need no guards.
template <typename A, int kPlanes, int kRows, int kColumns, int kShift = 0, typename T = typename A::Element>
class HaloTile {
 public:
  using Element = T;
  static constexpr int kLines = kPlanes * kRows, kLineElements = kColumns;
  static constexpr int kBytes = (kPlanes * kRows * kColumns * sizeof(T) + 127) / 128 * 128;

  __device__ static constexpr uint32_t offset(int row, int column, int plane = 0) {
    return ((plane * kRows + row) * kColumns + column) * sizeof(T);
  }
  __device__ static constexpr uint32_t moved(uint32_t base, uint32_t step) { return base + step; }  // No swizzle.

  template <int kCount, int kReadBytes>
  __device__ __forceinline__ static Vector<T, kCount> read(uint32_t tile, int row, int column, int plane) {
    return read_vector<HaloTile, kCount, kReadBytes>(tile, offset(row, column, plane));
  }

  // The whole block starts the copies. at(plane, row, column) is an address in the tensor.
  template <int kThreads, bool kUnroll, typename At, typename Edge, typename Index>
  __device__ __forceinline__ static void start_load(uint32_t tile, At at, Edge edge, Place<Index> origin,
                                                    Place<Index> extent, Wanted wanted) {
    const bool has_planes = Lines::has_planes(origin, extent, wanted);
    const bool has_columns = Lines::has_columns(origin, extent);
    const bool has_rows = Lines::has_rows(origin, extent, wanted);
    if (has_planes && has_rows && has_columns && wanted.columns > Lines::kReach - kSlack) {
      return each_halo_vector<kRows, kColumns, kWidth, kThreads, kUnroll>([&](int row, int column) {
        copy_vectors<kPlanes>(tile + offset(row, column), [](int) { return true; }, {}, [&](int plane) {
          const Place<Index> start = Lines::start_of(plane, row, origin, wanted);
          return at(start.plane, start.row, start.column + column);
        });
      });
    }
    const bool is_near = origin.row > -extent.row && origin.row - extent.row < extent.row - wanted.rows &&
                         origin.column - Edge::kPixel >= -extent.column &&
                         origin.column - extent.column + Edge::kPixel <= extent.column - wanted.columns;
    if constexpr (kShift != 0) {
      #pragma unroll 1
      for (int plane = 0; plane < kPlanes; ++plane) {
        const Wanted part = {0, wanted.planes - plane, wanted.rows, wanted.columns - plane * kShift};
        each_halo_vector<kRows, kColumns, kWidth, kThreads, false>([&](int row, int column) {
          const Place<Index> start = Lines::start_of(plane, 0, origin, wanted);
          copy_at_edge<1, false>(tile + offset(0, 0, plane), at, edge, start, extent, part, row, column);
        });
      }
    } else if (has_planes && (Edge::kIsPadded || is_near)) {
      each_halo_vector<kRows, kColumns, kWidth, kThreads, kUnroll>([&](int row, int column) {
        copy_at_edge<kPlanes, true>(tile, at, edge, origin, extent, wanted, row, column);
      });
    } else {
      each_halo_vector<kRows, kColumns, kWidth, kThreads, false>([&](int row, int column) {
        copy_at_edge<kPlanes, false>(tile, at, edge, origin, extent, wanted, row, column);
      });
    }
    if constexpr (kWidth > 1) {
      if (has_columns || is_uncut<Edge>(extent)) return;
      Lines::template copy_ends<kThreads>(tile, at, edge, origin, extent, wanted);
    }
  }

 private:
  static constexpr int kWidth = A::kWidth;
  static constexpr int kSlack = 16 / sizeof(T);  // A row is rounded up by less than this.
  using Lines = HaloLines<T, kWidth, kPlanes, kRows, kColumns, kShift, /*kIsShifted=*/false, /*kIsExclusive=*/false>;

  // Whether each vector past a row's end is all padding, or is one of the row's own.
  template <typename Edge, typename Index>
  __device__ __forceinline__ static bool is_uncut(Place<Index> extent) {
    return kWidth == 1 || ((Edge::kIsPadded || Edge::kIsWrapped) && extent.column % kWidth == 0);
  }

  // Fills the same vector of kCount planes: from(plane) where the tensor has(plane), and elsewhere with `number`.
  // What cp.async cannot move goes through registers, all loads before any store.
  template <int kCount, typename Has, typename From>
  __device__ __forceinline__ static void copy_vectors(uint32_t to, Has has, Bits<sizeof(T)> number, From from) {
    [[maybe_unused]] Bits<A::kBytes> held[kCount];
    #pragma unroll
    for (int plane = 0; plane < kCount; ++plane) {
      if constexpr (A::kBytes < 4) {
        held[plane] = has(plane) ? ld_global<A::kBytes>(from(plane)) : repeated<A::kBytes>(number);
      } else {
        Lines::template copy<A::kBytes>(to + offset(0, 0, plane), from(plane), has(plane), number);
      }
    }
    #pragma unroll
    for (int plane = 0; A::kBytes < 4 && plane < kCount; ++plane) st_shared(to + offset(0, 0, plane), held[plane]);
  }

  // With kIsSteady, it has every plane and its edges are near. Then only the plane changes as the tile streams.
  template <int kCount, bool kIsSteady, typename At, typename Edge, typename Index>
  __device__ __forceinline__ static void copy_at_edge(uint32_t tile, At at, Edge edge, Place<Index> origin,
                                                      Place<Index> extent, Wanted wanted, int row, int column) {
    const Place<Index> start = Lines::start_of(0, row, origin, wanted);
    const Index r = Edge::template moved<kIsSteady>(start.row, extent.row), own = start.column + column;
    const Index c = is_uncut<Edge>(extent) ? moved_column<Edge, kIsSteady>(own, extent.column) : own;
    const bool is_within = (0 <= c) & (c <= extent.column - kWidth), is_wanted = column < wanted.columns;
    if (is_wanted & !is_within & !is_uncut<Edge>(extent)) return;  // `copy_ends` takes it.
    const bool has_row = (row < wanted.rows) & (!Edge::kIsPadded || ((0 <= r) & (r < extent.row)));
    const bool exists = has_row & is_wanted & is_within;
    const int first = Edge::kIsPadded ? greater(wanted.first_plane, lesser(-start.plane, kCount)) : wanted.first_plane;
    const int end = Edge::kIsPadded ? lesser(wanted.planes, greater(extent.plane - start.plane, 0)) : wanted.planes;
    const auto has = [&](int plane) { return exists & (kIsSteady || ((first <= plane) & (plane < end))); };
    copy_vectors<kCount>(tile + offset(row, column), has, padding_bits<T>(edge), [&](int plane) {
      return at(kIsSteady ? start.plane + plane : Edge::moved(start.plane + plane, extent.plane), r, c);
    });
  }
};

//--- ShiftedHaloTile: HaloLines, Vector, ld_shared, read_shifted, Place, Wanted, threads_along, st_shared, Bits, along_segments, cp_async, padding_bits
// Like HaloTile, for rows that start at any address. Each is copied in the aligned chunks of 16 bytes that cover it, so
// it stays shifted in shared memory, and a list after the rows says where it starts. kIsExclusive says that other
// blocks may be writing beside the tile.
template <typename T, int kPlanes, int kRows, int kColumns, bool kIsExclusive, int kShift = 0>
class ShiftedHaloTile {
  static constexpr int kWidth = 16 / sizeof(T);
  using Lines = HaloLines<T, kWidth, kPlanes, kRows, kColumns, kShift, /*kIsShifted=*/true, kIsExclusive>;
  using Line = typename Lines::Line;
  static constexpr int kList = Lines::kCount * Lines::kPitch * sizeof(T);
  static constexpr int kEntry = Lines::kCount < 4 ? 16 : 4;  // A read of the last row may take in a chunk of the list.

 public:
  static constexpr int kBytes = (kList + Lines::kCount * kEntry + 127) / 128 * 128;

  template <int kCount, int kReadBytes>
  __device__ __forceinline__ static Vector<T, kCount> read(uint32_t tile, int row, int column, int plane) {
    return read_shifted<T, kCount, kReadBytes>(start(tile, plane * kRows + row) + column * sizeof(T));
  }

  // The address of a line's first column.
  __device__ __forceinline__ static uint32_t start(uint32_t tile, int line) {
    return ld_shared<4>(tile + kList + line * kEntry).word[0];
  }

  template <int kThreads, bool kUnroll, typename At, typename Edge, typename Index>
  __device__ __forceinline__ static void start_load(uint32_t tile, At at, Edge edge, Place<Index> origin,
                                                    Place<Index> extent, Wanted wanted) {
    const auto each_chunk = [&](auto locate, auto visit) {
      constexpr int kChunks = Lines::kPitch / kWidth, kAlong = threads_along<Lines::kCount, kChunks, kThreads>;
      const auto listed = [&](int number, bool is_first) {
        const Line line = locate(number);
        if (is_first) st_shared(tile + kList + number * kEntry, Bits<kEntry>{line.place(line.shift)});
        return line;
      };
      along_segments<Lines::kCount, kChunks, kThreads, kAlong, false, kUnroll>(listed, visit);
    };
    const bool has_columns = Lines::has_columns(origin, extent);
    if (has_columns && wanted.columns >= Lines::kReach && Lines::has_planes(origin, extent, wanted) &&
        Lines::has_rows(origin, extent, wanted)) {
      const auto locate = [&](uint32_t number) {
        const Place<Index> start = Lines::start_of(number / kRows, number % kRows, origin, wanted);
        const uint32_t copy = tile + number * Lines::kPitch * sizeof(T);
        return Line(copy, at(start.plane, start.row, start.column), 0, kColumns, kColumns, true);
      };
      return each_chunk(locate, [](Line line, int chunk) {
        cp_async<16>(line.place(chunk * kWidth), line.chunk(chunk * kWidth), false);
      });
    }
    const auto locate = [&](int n) { return Lines::template locate<Edge>(tile, n, at, origin, extent, wanted); };
    each_chunk(locate, [&](Line line, int chunk) {
      const int column = chunk * kWidth;
      if (line.is_cut(column)) return;
      const bool has = line.exists & line.is_wanted(column);
      Lines::template copy<16>(line.place(column), line.chunk(column), has, padding_bits<T>(edge));
    });
    if (!has_columns) Lines::template copy_ends<kThreads>(tile, at, edge, origin, extent, wanted);
  }
};

//--- realign: threads_along, along_segments, st_shared, window, ld_shared
// Copies a ShiftedHaloTile that has landed to a HaloTile, so that a row that several threads read is shifted only once.
template <typename From, typename To, int kThreads>
__device__ __forceinline__ void realign(uint32_t from, uint32_t to) {
  constexpr int kWidth = 16 / sizeof(typename To::Element);
  constexpr int kChunks = To::kLineElements / kWidth, kAlong = threads_along<To::kLines, kChunks, kThreads>;
  struct Line { uint32_t from, to; };
  const auto locate = [&](int line, bool) { return Line{From::start(from, line), to + To::offset(line, 0)}; };
  along_segments<To::kLines, kChunks, kThreads, kAlong, false, true>(locate, [](Line line, int chunk) {
    const uint32_t low = line.from / 16 * 16 + 16 * chunk;
    st_shared(line.to + 16 * chunk, window<16 / kWidth>(ld_shared<16>(low), ld_shared<16>(low + 16), line.from));
  });
}

//--- widened: Vector
// A row of f16 as f32, so that each element is converted once however many taps take it.
template <typename T, int kCount>
__device__ __forceinline__ Vector<float, kCount> widened(const Vector<T, kCount> &row) {
  Vector<float, kCount> wide;
  #pragma unroll
  for (int e = 0; e < kCount; ++e) wide.at[e] = __half2float(row.at[e]);
  return wide;
}

//--- WindowWeights: Bits, ld_global_if, st_shared, Vector, shared_array, lesser, gather_vector
// For each of kLines, neighbouring elements that are the same at every step. The block loads each once.
template <typename T, int kCount, int kLines, int kThreads>
class WindowWeights {
  static constexpr int kWidth = 16 / sizeof(T), kPadded = (kCount + kWidth - 1) / kWidth * kWidth;

 public:
  static constexpr int kBytes = kLines * kPadded * sizeof(T);

  // at(line) is the address of a line's first, for so many `lines`.
  template <typename At>
  __device__ __forceinline__ static void copy(uint32_t tile, At at, int lines) {
    constexpr int kRounds = (kLines * kPadded + kThreads - 1) / kThreads;
    Bits<sizeof(T)> held[kRounds];
    #pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const uint32_t n = round * kThreads + threadIdx.x;
      held[round] = ld_global_if<sizeof(T)>(n / kPadded < lines && n % kPadded < kCount, at(n / kPadded) + n % kPadded);
    }
    #pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const uint32_t n = round * kThreads + threadIdx.x;
      if (n < kLines * kPadded) st_shared(tile + n * sizeof(T), held[round]);
    }
  }

  // After a barrier.
  __device__ __forceinline__ static Vector<T, kPadded> read(uint32_t tile, int line) {
    T *const own = shared_array<T>(tile) + lesser(line, kLines - 1) * kPadded;
    return gather_vector<kPadded, kWidth>([&](int e) { return own + e; });
  }
};
