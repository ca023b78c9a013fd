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

//--- HaloTile: Place, Wanted, Bits, ld_global, cp_async, st_shared, floor_divide, floor_remainder, greater, lesser, <cstring>, <type_traits>
// A tile of a tensor with its halo, in shared memory, copied in the aligned vectors of the Access A. What lies past
// the tensor's edges is filled in here, so that readers need no guards. With a kShift, the tensor has one plane,
// and the tile's planes are stretches of it that start so many columns apart.
template <typename A, int kPlanes, int kRows, int kColumns, int kShift = 0, typename T = typename A::Element>
class HaloTile {
 public:
  using Element = T;
  static constexpr int kBytes = (kPlanes * kRows * kColumns * sizeof(T) + 127) / 128 * 128;

  __device__ static constexpr uint32_t offset(int row, int column, int plane = 0) {
    return ((plane * kRows + row) * kColumns + column) * sizeof(T);
  }
  __device__ static constexpr uint32_t moved(uint32_t base, uint32_t step) { return base + step; }  // No swizzle.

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
      each_vector<kThreads, kUnroll>([&](int row, int column) {
        copy_vectors<kPlanes>(tile + offset(row, column), [](int) { return true; }, {}, [&](int plane) {
          return at(origin.plane + (kShift ? 0 : plane), origin.row + row, origin.column + column + plane * kShift);
        });
      });
    } else if constexpr (kShift == 0) {
      each_vector<kThreads, kUnroll>([&](int row, int column) {
        copy_at_edge<kPlanes>(tile, at, edge, origin, extent, wanted, row, column);
      });
    } else {
      #pragma unroll 1
      for (int plane = 0; plane < kPlanes; ++plane) {
        const Place<Index> start(origin.plane, origin.row, origin.column + plane * kShift);
        const Wanted part = {0, 1, wanted.rows, plane < wanted.planes ? wanted.columns - plane * kShift : 0};
        each_vector<kThreads, false>([&](int row, int column) {
          copy_at_edge<1>(tile + offset(0, 0, plane), at, edge, start, extent, part, row, column);
        });
      }
    }
  }

 private:
  static constexpr int kWidth = A::kWidth;
  static constexpr int kSlack = 16 / sizeof(T);  // A row is rounded up by less than this.

  // Neighbouring threads take neighbouring vectors, each in every plane.
  template <int kThreads, bool kUnroll, typename Visit>
  __device__ __forceinline__ static void each_vector(Visit visit) {
    constexpr int kRowVectors = kColumns / kWidth;
    constexpr int kRounds = (kRows * kRowVectors + kThreads - 1) / kThreads;
    #pragma unroll(kUnroll && kRounds <= 4 ? kRounds : 1)
    for (int round = 0; round < kRounds; ++round) {
      const uint32_t vector = round * kThreads + threadIdx.x;
      if (vector < kRows * kRowVectors) visit(vector / kRowVectors, vector % kRowVectors * kWidth);
    }
  }

  // Some bits, over and over.
  template <int kSize>
  __device__ __forceinline__ static Bits<A::kBytes> repeated(Bits<kSize> one) {
    Bits<A::kBytes> vector;
    #pragma unroll
    for (int w = 0; w < (A::kBytes + 3) / 4; ++w) {
      vector.word[w] = one.word[w % ((kSize + 3) / 4)] * (kSize == 1 ? 0x01010101 : kSize == 2 ? 0x10001 : 1);
    }
    return vector;
  }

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
        st_shared(to + offset(0, 0, plane), repeated(number));
      }
    }
    if constexpr (kSize < 4) {
      #pragma unroll
      for (int plane = 0; plane < kCount; ++plane) {
        st_shared(to + offset(0, 0, plane), has(plane) ? repeated(held[plane]) : repeated(number));
      }
    }
  }

  template <int kCount, typename At, typename Edge, typename Index>
  __device__ __forceinline__ static void copy_at_edge(uint32_t tile, At at, Edge edge, Place<Index> origin,
                                                      Place<Index> extent, Wanted wanted, int row, int column) {
    Bits<sizeof(T)> number = {};
    if constexpr (!std::is_empty_v<Edge>) memcpy(&number, &edge.number, sizeof(T));

    const uint32_t to = tile + offset(row, column);
    const Index r = Edge::moved(origin.row + row, extent.row);
    const auto moved = [&](Index c) -> Index {
      if (Edge::kPixel == 1 || (0 <= c && c < extent.column)) return Edge::moved(c, extent.column);
      const Index pixel = Edge::moved(floor_divide(c, Edge::kPixel), extent.column / Edge::kPixel);
      return pixel * Edge::kPixel + floor_remainder(c, Edge::kPixel);
    };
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
