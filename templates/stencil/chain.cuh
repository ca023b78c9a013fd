//--- each_strip
// Shares out a tile among the block's threads. take(plane, row, column) computes a strip of it: the same vector in
// kSteps planes, or in so many rows of a tile that has one plane.
template <int kPlanes, int kRows, int kColumns, int kVecSize, int kSteps, int kThreads, typename Take>
__device__ __forceinline__ void each_strip(Take take) {
  constexpr int kAcross = kColumns / kVecSize, kDown = kPlanes > 1 ? kRows : 1;
  #pragma unroll 1
  for (uint32_t strip = threadIdx.x; strip < kPlanes * kRows / kSteps * kAcross; strip += kThreads) {
    const int first = strip / (kDown * kAcross) * kSteps, column = strip % kAcross * kVecSize;
    if constexpr (kPlanes > 1) take(first, strip / kAcross % kDown, column);
    else take(0, first, column);
  }
}

//--- write_vector: st_shared, packed
// Stores a vector in shared memory, with accesses of up to 16 bytes.
template <int kCount, typename T>
__device__ __forceinline__ void write_vector(uint32_t to, const T *vector) {
  constexpr int kWidth = kCount * sizeof(T) < 16 ? kCount : 16 / sizeof(T);
  #pragma unroll
  for (int e = 0; e < kCount; e += kWidth) st_shared(to + e * sizeof(T), packed<kWidth>(vector + e));
}

//--- mend_edges: Place, greater, lesser, st_shared, padding_bits, shared_array
// Gives a temporary's `outside` to what lies up to `halo` past its edges, in a tile that is whole. An element that is
// moved back inside is then in the tile too, if any output needs it. The whole block calls this.
template <typename Tile, int kPlanes, int kRows, int kColumns, int kThreads, typename Edge, typename Index>
__device__ __forceinline__ void mend_edges(uint32_t tile, Edge edge, Place<Index> origin, Place<Index> extent,
                                           Place<int> halo) {
  using T = typename Tile::Element;
  // The part of the tile that is inside the tensor.
  const auto within = [](Index at, int most) { return int(greater(lesser(at, most), 0)); };
  const Place<int> first(within(-origin.plane, kPlanes), within(-origin.row, kRows), within(-origin.column, kColumns));
  const Place<int> end(within(extent.plane - origin.plane, kPlanes), within(extent.row - origin.row, kRows),
                       within(extent.column - origin.column, kColumns));
  const int planes = end.plane - first.plane, rows = end.row - first.row, columns = end.column - first.column;
  if (planes == kPlanes && rows == kRows && columns == kColumns) return;

  const auto mend = [&](int plane, int row, int column) {
    const uint32_t to = tile + Tile::offset(row, column, plane);
    if constexpr (Edge::kIsPadded) {
      st_shared(to, padding_bits<T>(edge));
    } else {
      const Index p = Edge::moved(origin.plane + plane, extent.plane) - origin.plane;
      const Index r = Edge::moved(origin.row + row, extent.row) - origin.row;
      const Index c = Edge::moved(origin.column + column, extent.column) - origin.column;
      const bool is_here = 0 <= p && p < kPlanes && 0 <= r && r < kRows && 0 <= c && c < kColumns;
      if (is_here) *shared_array<T>(to) = *shared_array<T>(tile + Tile::offset(r, c, p));
    }
  };
  // The planes that lie outside; then such rows of the other planes; then such columns of the other rows.
  const auto outside = [](int n, int first, int end) { return n < first ? n : n - first + end; };
  const int more_planes = first.plane + lesser(kPlanes - end.plane, halo.plane);
  const int more_rows = first.row + lesser(kRows - end.row, halo.row);
  const int more_columns = first.column + lesser(kColumns - end.column, halo.column);
  #pragma unroll 1
  for (uint32_t n = threadIdx.x; n < more_planes * kRows * kColumns; n += kThreads) {
    mend(outside(n / (kRows * kColumns), first.plane, end.plane), n / kColumns % kRows, n % kColumns);
  }
  #pragma unroll 1
  for (uint32_t n = threadIdx.x; n < more_rows * kPlanes * kColumns; n += kThreads) {
    const int plane = n / kColumns % kPlanes, row = outside(n / (kPlanes * kColumns), first.row, end.row);
    if (first.plane <= plane && plane < end.plane) mend(plane, row, n % kColumns);
  }
  #pragma unroll 1
  for (uint32_t n = threadIdx.x; n < more_columns * kPlanes * kRows; n += kThreads) {
    const int plane = n / kRows % kPlanes, row = n % kRows;
    const bool lies_within = first.plane <= plane && plane < end.plane && first.row <= row && row < end.row;
    if (lies_within) mend(plane, row, outside(n / (kPlanes * kRows), first.column, end.column));
  }
  __syncthreads();  // The edges are whole.
}
