//--- ZeroPadded
// One of five kinds of edge, which say what lies past a tensor's. Three of them move a coordinate back inside; along a
// row, by whole pixels of kPixel channels.
struct ZeroPadded {
  static constexpr int kPixel = 1;
  static constexpr bool kIsPadded = true, kIsWrapped = false, kIsClamped = false;

  template <typename Index>
  __device__ static Index moved(Index at, Index) { return at; }
};

//--- Padded: ZeroPadded
template <typename T>
struct Padded : ZeroPadded {
  T number;
  template <typename Number>
  __device__ explicit Padded(Number number) : number(number) {}
};

//--- Clamped: greater, lesser
template <int kChannels>
struct Clamped {
  static constexpr int kPixel = kChannels;
  static constexpr bool kIsPadded = false, kIsWrapped = false, kIsClamped = true;

  template <typename Index>
  __device__ static Index moved(Index at, Index extent) { return greater(lesser(at, extent - 1), 0); }
};

//--- Wrapped: floor_remainder
struct Wrapped {
  static constexpr int kPixel = 1;
  static constexpr bool kIsPadded = false, kIsWrapped = true, kIsClamped = false;

  template <typename Index>
  __device__ static Index moved(Index at, Index extent) {
    const Index near = at < 0 ? at + extent : at >= extent ? at - extent : at;
    return 0 <= near && near < extent ? near : far(at, extent);
  }

  template <typename Index>
  __device__ __noinline__ static Index far(Index at, Index extent) { return floor_remainder(at, extent); }
};

//--- Mirrored: greater, floor_remainder, lesser
template <int kChannels, bool kRepeatsEnds>  // As `symmetric` does, and `reflect` does not.
struct Mirrored {
  static constexpr int kPixel = kChannels;
  static constexpr bool kIsPadded = false, kIsWrapped = false, kIsClamped = false;

  template <typename Index>
  __device__ static Index moved(Index at, Index extent) {
    const Index last = extent - 1;
    const Index near = at < 0 ? -at - kRepeatsEnds : at > last ? last - (at - last) + kRepeatsEnds : at;
    return 0 <= near && near < extent ? near : Index(far(at, extent));
  }

  __device__ __noinline__ static int64_t far(int64_t at, int64_t extent) {
    const int64_t period = greater(2 * (extent - !kRepeatsEnds), 1), phase = floor_remainder(at, period);
    return lesser(phase, period - kRepeatsEnds - phase);
  }
};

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
};

//--- moved_column: floor_divide, floor_remainder
template <typename Edge, typename Index>
__device__ __forceinline__ Index moved_column(Index column, Index extent) {
  if (Edge::kPixel == 1 || (0 <= column && column < extent)) return Edge::moved(column, extent);
  const Index pixel = Edge::moved(floor_divide(column, Edge::kPixel), extent / Edge::kPixel);
  return pixel * Edge::kPixel + floor_remainder(column, Edge::kPixel);
}

//--- padding_bits: Bits, <cstring>, <type_traits>
template <typename T, typename Edge>
__device__ __forceinline__ Bits<sizeof(T)> padding_bits([[maybe_unused]] Edge edge) {
  Bits<sizeof(T)> number = {};
  if constexpr (!std::is_empty_v<Edge>) memcpy(&number, &edge.number, sizeof(T));
  return number;
}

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

//--- HaloTile: Vector, read_vector, Place, Wanted, each_halo_vector, Bits, ld_global, cp_async, st_shared, repeated, padding_bits, moved_column, greater, lesser
// A tile of a tensor with its halo, in shared memory, copied in the aligned vectors of the Access A. What lies past
// the tensor's edges is filled in here, so that readers need no guards. With a kShift, the tensor has one plane,
// and the tile's planes are stretches of it that start so many columns apart.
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
    constexpr int kReach = kColumns + (kPlanes - 1) * kShift;
    const bool is_wanted = wanted.first_plane <= 0 && wanted.planes >= kPlanes && wanted.rows >= kRows &&
                           wanted.columns > kReach - kSlack;
    const bool is_within = origin.plane >= 0 && origin.plane + (kShift ? 1 : kPlanes) <= extent.plane &&
                           origin.row >= 0 && origin.row + kRows <= extent.row &&
                           origin.column >= 0 && origin.column + kReach <= extent.column;
    if (is_wanted && is_within) {
      each_halo_vector<kRows, kColumns, kWidth, kThreads, kUnroll>([&](int row, int column) {
        copy_vectors<kPlanes>(tile + offset(row, column), [](int) { return true; }, {}, [&](int plane) {
          return at(origin.plane + (kShift ? 0 : plane), origin.row + row, origin.column + column + plane * kShift);
        });
      });
    } else if constexpr (kShift == 0) {
      each_halo_vector<kRows, kColumns, kWidth, kThreads, kUnroll>([&](int row, int column) {
        copy_at_edge<kPlanes>(tile, at, edge, origin, extent, wanted, row, column);
      });
    } else {
      #pragma unroll 1
      for (int plane = 0; plane < kPlanes; ++plane) {
        const Place<Index> start(origin.plane, origin.row, origin.column + plane * kShift);
        const Wanted part = {0, 1, wanted.rows, plane < wanted.planes ? wanted.columns - plane * kShift : 0};
        each_halo_vector<kRows, kColumns, kWidth, kThreads, false>([&](int row, int column) {
          copy_at_edge<1>(tile + offset(0, 0, plane), at, edge, start, extent, part, row, column);
        });
      }
    }
  }

 private:
  static constexpr int kWidth = A::kWidth;
  static constexpr int kSlack = 16 / sizeof(T);  // A row is rounded up by less than this.

  // Fills the same vector of kCount planes: with kSize bytes from(plane), repeated, where the tensor has(plane),
  // and elsewhere with `number`. What cp.async cannot move goes through registers, all loads before any store.
  template <int kCount, int kSize = A::kBytes, typename Has, typename From>
  __device__ __forceinline__ static void copy_vectors(uint32_t to, Has has, Bits<sizeof(T)> number, From from) {
    const bool is_zero = (number.word[0] | number.word[(sizeof(T) - 1) / 4]) == 0;
    [[maybe_unused]] Bits<kSize> held[kCount] = {};
    #pragma unroll
    for (int plane = 0; plane < kCount; ++plane) {
      if constexpr (kSize < 4) {
        if (has(plane)) held[plane] = ld_global<kSize>(from(plane));
      } else if (is_zero || has(plane)) {
        #pragma unroll
        for (int at = 0; at < A::kBytes; at += kSize) {
          cp_async<kSize>(to + offset(0, 0, plane) + at, from(plane), !has(plane));
        }
      } else {
        st_shared(to + offset(0, 0, plane), repeated<A::kBytes>(number));
      }
    }
    if constexpr (kSize < 4) {
      #pragma unroll
      for (int plane = 0; plane < kCount; ++plane) {
        const auto bits = has(plane) ? repeated<A::kBytes>(held[plane]) : repeated<A::kBytes>(number);
        st_shared(to + offset(0, 0, plane), bits);
      }
    }
  }

  template <int kCount, typename At, typename Edge, typename Index>
  __device__ __forceinline__ static void copy_at_edge(uint32_t tile, At at, Edge edge, Place<Index> origin,
                                                      Place<Index> extent, Wanted wanted, int row, int column) {
    const Bits<sizeof(T)> number = padding_bits<T>(edge);
    const uint32_t to = tile + offset(row, column);
    const Index r = Edge::moved(origin.row + row, extent.row);
    const auto moved = [&](Index c) { return moved_column<Edge>(c, extent.column); };
    const bool moves_whole = kWidth == 1 || (Edge::kIsWrapped && extent.column % kWidth == 0);
    const Index c = moves_whole ? moved(origin.column + column) : origin.column + column;
    const bool is_apart = c + kWidth <= 0 || c >= extent.column;
    const bool exists = row < wanted.rows && column < wanted.columns &&
                        (!Edge::kIsPadded || (0 <= r && r < extent.row && !is_apart));
    const int first = Edge::kIsPadded ? greater(wanted.first_plane, lesser(-origin.plane, kCount)) : wanted.first_plane;
    const int end = Edge::kIsPadded ? lesser(wanted.planes, greater(extent.plane - origin.plane, 0)) : wanted.planes;
    const auto has = [&](int plane) { return exists & (first <= plane) & (plane < end); };
    const auto p = [&](int plane) { return Edge::moved(origin.plane + plane, extent.plane); };

    if (!exists || (0 <= c && c + kWidth <= extent.column)) {
      copy_vectors<kCount>(to, has, number, [&](int plane) { return at(p(plane), r, c); });
    } else if (Edge::kIsClamped && Edge::kPixel == 1 && is_apart) {
      copy_vectors<kCount, sizeof(T)>(to, has, number, [&](int plane) { return at(p(plane), r, moved(c)); });
    } else {  // Its elements lie apart.
      #pragma unroll 1
      for (int plane = 0; plane < kCount; ++plane) {
        Bits<sizeof(T)> held[kWidth];
        #pragma unroll
        for (int e = 0; e < kWidth; ++e) {
          const Index own = moved(c + e);
          held[e] = number;
          if (has(plane) && 0 <= own && own < extent.column) held[e] = ld_global<sizeof(T)>(at(p(plane), r, own));
        }
        #pragma unroll
        for (int e = 0; e < kWidth; ++e) st_shared(to + offset(0, e, plane), held[e]);
      }
    }
  }
};

//--- ShiftedHaloTile: Vector, ld_shared, read_shifted, Place, Wanted, Bits, padding_bits, greater, lesser, each_halo_vector, cp_async, st_shared, moved_column, ld_global_if, repeated
// Like HaloTile, for rows that start at any address. Each is copied in the aligned chunks of 16 bytes that cover it, so
// it stays shifted in shared memory, and a list after the rows says where it starts. Nothing outside a row of the
// tensor is read; nor, with kIsExclusive, outside the tile, where other blocks may be writing.
template <typename T, int kPlanes, int kRows, int kColumns, bool kIsExclusive, int kShift = 0>
class ShiftedHaloTile {
  static constexpr int kSize = sizeof(T), kWidth = 16 / kSize;
  static constexpr int kPitch = (kColumns + 2 * (kWidth - 1)) / kWidth * kWidth;
  static constexpr int kLines = kPlanes * kRows, kList = kLines * kPitch * kSize;
  static constexpr int kEntry = kLines < 4 ? 16 : 4;  // A read of the last row may take in a chunk of the list.

 public:
  static constexpr int kBytes = (kList + kLines * kEntry + 127) / 128 * 128;

  template <int kCount, int kReadBytes>
  __device__ __forceinline__ static Vector<T, kCount> read(uint32_t tile, int row, int column, int plane) {
    const uint32_t start = ld_shared<4>(entry(tile, plane, row)).word[0];
    return read_shifted<T, kCount, kReadBytes>(start + column * kSize);
  }

  template <int kThreads, bool kUnroll, typename At, typename Edge, typename Index>
  __device__ __forceinline__ static void start_load(uint32_t tile, At at, Edge edge, Place<Index> origin,
                                                    Place<Index> extent, Wanted wanted) {
    const Bits<kSize> number = padding_bits<T>(edge);
    const auto locate = [&](int plane, int row) {
      const Index p = Edge::moved(origin.plane + (kShift ? 0 : plane), extent.plane);
      const Index r = Edge::moved(origin.row + row, extent.row), first = origin.column + plane * kShift;
      const bool lies_within = !Edge::kIsPadded || ((0 <= p) & (p < extent.plane) & (0 <= r) & (r < extent.row));
      const bool exists = lies_within & (wanted.first_plane <= plane) & (plane < wanted.planes) & (row < wanted.rows);
      const int columns = greater(lesser(wanted.columns - plane * kShift, kColumns), 0);
      const int from = greater(lesser(-first, kPitch), kIsExclusive ? 0 : -kWidth);
      const int to = greater(lesser(extent.column - first, kIsExclusive ? columns : kPitch), 0);
      return Line(at(p, r, 0) + first, from, to, exists ? columns : -kWidth);
    };

    constexpr int kMargin = kIsExclusive ? 0 : kWidth, kReach = kColumns + (kPlanes - 1) * kShift;
    const bool is_interior = wanted.first_plane <= 0 && wanted.planes >= kPlanes && wanted.rows >= kRows &&
                             wanted.columns >= kReach && origin.plane >= 0 &&
                             origin.plane + (kShift ? 1 : kPlanes) <= extent.plane && origin.row >= 0 &&
                             origin.row + kRows <= extent.row && origin.column >= kMargin &&
                             origin.column + kReach + 2 * kMargin <= extent.column;
    if (is_interior) {
      each_halo_vector<kRows, kPitch, kWidth, kThreads, kUnroll>([&](int row, int column) {
        #pragma unroll
        for (int plane = 0; plane < kPlanes; ++plane) {
          const Index p = origin.plane + (kShift ? 0 : plane);
          const Line line(at(p, origin.row + row, origin.column + plane * kShift), 0, kColumns, kColumns);
          const uint32_t to = place(tile, plane, row, column);
          if (column == 0) list(tile, plane, row, line);
          if (!kIsExclusive || !line.is_cut(column)) {
            cp_async<16>(to, line.chunk(column), kIsExclusive && !line.is_wanted(column));
          } else if constexpr (kSize >= 4) {
            #pragma unroll
            for (int e = 0; e < kWidth; ++e) {
              cp_async<kSize>(to + e * kSize, line.chunk(column) + e, uint32_t(column + e - line.shift) >= kColumns);
            }
          }
        }
      });
      if (!kIsExclusive || kSize >= 4) return;
    } else {
      each_halo_vector<kRows, kPitch, kWidth, kThreads, false>([&](int row, int column) {
        #pragma unroll
        for (int plane = 0; plane < kPlanes; ++plane) {
          const Line line = locate(plane, row);
          if (column == 0) list(tile, plane, row, line);
          if (!line.is_cut(column)) {
            copy<16>(place(tile, plane, row, column), line.chunk(column), line.is_wanted(column), number);
          }
        }
      });
    }

    // A thread to each end of a line copies the chunks that are cut there, element by element.
    #pragma unroll 1
    for (uint32_t end = threadIdx.x; end < 2 * kLines; end += kThreads) {
      const uint32_t plane = end / 2 / kRows, row = end / 2 % kRows;
      const Line line = locate(plane, row);
      const Index first = origin.column + plane * kShift;
      const int head = (line.from + line.shift + kWidth - 1) & -kWidth;
      #pragma unroll 1
      for (int column = end % 2 ? greater(head, (line.to + line.shift) & -kWidth) : 0;
           line.is_wanted(column) && (end % 2 || column < head); column += kWidth) {
        [[maybe_unused]] Bits<kSize> held[kWidth];
        #pragma unroll
        for (int e = 0; e < kWidth; ++e) {
          const int from_first = column + e - line.shift;
          const Index moved = moved_column<Edge>(first + from_first, extent.column);
          const bool has = (0 <= from_first) & (from_first < line.columns) & (0 <= moved) & (moved < extent.column);
          if constexpr (kSize >= 4) {
            copy<kSize>(place(tile, plane, row, column + e), line.start + (moved - first), has, number);
          } else {  // cp.async cannot move it.
            held[e] = ld_global_if<kSize>(has, line.start + (moved - first));
            held[e].word[0] |= has ? 0 : number.word[0];
          }
        }
        #pragma unroll
        for (int e = 0; kSize < 4 && e < kWidth; ++e) st_shared(place(tile, plane, row, column + e), held[e]);
      }
    }
  }

 private:
  // One row of one plane. Its chunks go by their columns in shared memory, which are `shift` more than the tile's.
  struct Line {
    const T *start;
    int shift;
    int from, to;  // The columns of the tile that a chunk may hold.
    int columns;   // Those that are wanted.

    __device__ __forceinline__ Line(const T *start, int from, int to, int columns)
        : start(start), shift(uint32_t(uintptr_t(start)) % 16 / kSize), from(from), to(to), columns(columns) {}
    __device__ __forceinline__ const T *chunk(int column) const {
      return reinterpret_cast<const T *>(reinterpret_cast<uintptr_t>(start) & ~uintptr_t(15)) + column;
    }
    __device__ __forceinline__ bool is_wanted(int column) const { return column - shift < columns; }
    __device__ __forceinline__ bool is_cut(int column) const {
      return is_wanted(column) & ((column - shift < from) | (column - shift + kWidth > to));
    }
  };

  __device__ __forceinline__ static uint32_t place(uint32_t tile, int plane, int row, int column) {
    return tile + ((plane * kRows + row) * kPitch + column) * kSize;
  }

  __device__ __forceinline__ static uint32_t entry(uint32_t tile, int plane, int row) {
    return tile + kList + (plane * kRows + row) * kEntry;
  }

  __device__ __forceinline__ static void list(uint32_t tile, int plane, int row, Line line) {
    st_shared(entry(tile, plane, row), Bits<kEntry>{place(tile, plane, row, line.shift)});
  }

  template <int kCopied>
  __device__ __forceinline__ static void copy(uint32_t to, const T *from, bool has, Bits<kSize> number) {
    if (has || (number.word[0] | number.word[(kSize - 1) / 4]) == 0) {
      cp_async<kCopied>(to, from, !has);
    } else {
      st_shared(to, repeated<kCopied>(number));
    }
  }
};

//--- realign: each_halo_vector, Bits, st_shared, <cstring>
// Copies a ShiftedHaloTile that has landed to a HaloTile, so that a row that several threads read is shifted only once.
template <typename From, typename To, int kThreads>
__device__ __forceinline__ void realign(uint32_t from, uint32_t to) {
  constexpr int kWidth = 16 / sizeof(typename To::Element);
  each_halo_vector<To::kLines, To::kLineElements, kWidth, kThreads, true>([&](int line, int column) {
    const auto vector = From::template read<kWidth, 16>(from, line, column, 0);
    Bits<16> bits;
    memcpy(&bits, &vector, 16);
    st_shared(to + To::offset(line, column), bits);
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
