//--- LaneLayout: greater
// The outputs of a tile that one lane has: kRows rows, and in each kColumns columns, in vectors that kLanesAcross lanes
// take in turn. Its rows come in sets of kSetRows. Each MMA has such a layout, and the epilogue is written against it.
template <int kRows_, int kColumns_, int kVecSize_, int kLanesAcross, int kSetRows, int kRowStep, int kSetStep>
struct LaneLayout {
  static constexpr int kRows = kRows_, kColumns = kColumns_, kVecSize = kVecSize_;
  static constexpr int kVectors = kColumns / kVecSize, kVectorStep = kLanesAcross * kVecSize;
  int own_row, own_column;  // Of the lane's first output.

  __device__ static __forceinline__ LaneLayout of(int warp_row, int warp_column, int lane) {
    return {warp_row + lane / kLanesAcross, warp_column + lane % kLanesAcross * kVecSize};
  }

  __device__ static constexpr int down(int i) { return i / kSetRows * kSetStep + i % kSetRows * kRowStep; }
  __device__ __forceinline__ int row(int i) const { return own_row + down(i); }
  __device__ __forceinline__ int column(int j) const { return own_column + j * kVectorStep; }

  __device__ __forceinline__ int number_of(int row) const {  // The i of one of the lane's rows.
    const int below = row - own_row;
    return below / kSetStep * kSetRows + (kSetRows > 1 ? below % kSetStep / greater(kRowStep, 1) : 0);
  }
};

//--- EpilogueChunk
// An epilogue takes kRows of a lane's rows and kColumns of the warp's columns at a time, with every load issued before
// the first store. Chunks, and the vectors in each, are numbered down the rows first.
template <typename Layout, int kRows = Layout::kRows, int kColumns = Layout::kVectors * Layout::kVectorStep>
struct EpilogueChunk {
  static constexpr int kAcross = kColumns / Layout::kVectorStep, kVectors = kRows * kAcross;
  static constexpr int kChunksDown = Layout::kRows / kRows, kCount = Layout::kRows * Layout::kVectors / kVectors;
  int number;

  // Vector u of the chunk is the lane's vector j in its row i.
  __device__ constexpr int i(int u) const { return number % kChunksDown * kRows + u % kRows; }
  __device__ constexpr int j(int u) const { return number / kChunksDown * kAcross + u / kRows; }

  // Where it starts in the warp's tile.
  __device__ constexpr int row() const { return Layout::down(i(0)); }
  __device__ constexpr int column() const { return j(0) * Layout::kVectorStep; }
};

//--- EpilogueOperand: Vector, EpilogueChunk, load_vector
// A lane's vectors of a tensor, in registers. One that does not change by row is loaded once for all rows.
template <typename Layout, typename A, int kVecSize, bool kByRow, bool kByColumn>
struct EpilogueOperand {
  Vector<typename A::Element, kVecSize> held[kByRow ? Layout::kRows : 1][kByColumn ? Layout::kVectors : 1];

  __device__ __forceinline__ auto &operator()(int i, int j) { return held[kByRow ? i : 0][kByColumn ? j : 0]; }

  // With no chunk, it loads them all.
  template <typename At, typename Inside, typename Chunk = EpilogueChunk<Layout>>
  __device__ __forceinline__ void load(At at, Inside inside, Layout layout, Chunk chunk = {}) {
    #pragma unroll
    for (int u = 0; u < Chunk::kVectors; ++u) {
      const int i = chunk.i(u), j = chunk.j(u);
      if ((kByRow || i == 0) && (kByColumn || j == chunk.j(0))) {
        (*this)(i, j) = load_vector<A, kVecSize>(at, inside, layout.row(i), layout.column(j));
      }
    }
  }
};

//--- PanelStaging: Swizzled, greater, lesser, LaneLayout, st_shared, packed, Vector, read_vector
// Tensor cores leave a lane with two columns in every eight. A warp stages a panel of 16 rows of them through shared
// memory, so that neighbouring lanes store neighbouring vectors. Panels are numbered down the rows first.
template <typename Mma, typename T, int kColumns, int kVecSize>
struct PanelStaging : Swizzled<> {
  using Element = T;
  static constexpr int kRowBytes = greater(kColumns * 4, 128), kBytes = 16 * kRowBytes;
  static constexpr int kLanesAcross = lesser(kColumns / kVecSize, 32), kRowStep = 32 / kLanesAcross;
  static constexpr int kPanelsDown = Mma::Layout::kRows / 2, kPanels = kPanelsDown * Mma::kWarpColumns / kColumns;
  using Layout = LaneLayout<16 / kRowStep, kColumns / kLanesAcross, kVecSize, kLanesAcross, 1, 0, kRowStep>;
  uint32_t room;
  int lane;

  // That of any panel, from that of the first.
  __device__ static __forceinline__ Layout layout(Layout first, int panel) {
    const int down = Mma::Layout::down(panel % kPanelsDown * 2);
    return {first.own_row + down, first.own_column + panel / kPanelsDown * kColumns};
  }

  // The swizzle parts in the banks the four rows of a store, and the two lines or rows of a load. Those rows may fill
  // half a line each, or every other chunk of one.
  __device__ static constexpr uint32_t offset(uint32_t row, uint32_t column) {
    return (row * kRowBytes + column * 4) ^ ((row % 2 * 5 + (row & 2)) ^ (column / 32 % 2)) * 16;
  }

  // The product's accumulators start at column `first` of the array.
  template <typename Accumulators>
  __device__ __forceinline__ void write(const Accumulators &acc, int panel, int first = 0) const {
    const uint32_t own = offset(lane / 4, lane % 4 * 2);
    const int i = panel % kPanelsDown * 2, j = first + panel / kPanelsDown * kColumns / 4;
    __syncwarp();  // All have read the panel before.
    #pragma unroll
    for (int column = 0; column < kColumns; column += 8) {
      st_shared(room + moved(own, offset(0, column)), packed<2>(&acc[i][j + column / 4]));
      st_shared(room + moved(own, offset(8, column)), packed<2>(&acc[i + 1][j + column / 4]));
    }
    __syncwarp();  // All have written this one.
  }

  __device__ __forceinline__ Vector<T, kVecSize> read(int i, int j) const {
    const Layout own = Layout::of(0, 0, lane);
    const uint32_t step = offset(Layout::down(i), j * Layout::kVectorStep);
    return read_vector<PanelStaging, kVecSize>(room, moved(offset(own.own_row, own.own_column), step));
  }
};

//--- start_as
// Accumulators start as an addend, which `widen` converts.
template <int kVecSize, typename T, int kRows, int kColumns, typename Operand, typename Widen>
__device__ __forceinline__ void start_as(T (&acc)[kRows][kColumns], Operand &addend, Widen widen) {
  #pragma unroll
  for (int e = 0; e < kRows * kColumns; ++e) {
    const auto &vector = addend(e / kColumns, e % kColumns / kVecSize).at;
    acc[e / kColumns][e % kColumns] = widen(vector[e % (sizeof(vector) / sizeof(vector[0]))]);
  }
}

//--- promote
// Adds the tensor cores' accumulators to the lane's own, which are wider or better rounded, and starts them afresh.
template <typename Total, typename Part, int kRows, int kColumns>
__device__ __forceinline__ void promote(Total (&acc)[kRows][kColumns], Part (&recent)[kRows][kColumns]) {
  #pragma unroll
  for (int e = 0; e < kRows * kColumns; ++e) {
    acc[e / kColumns][e % kColumns] += recent[e / kColumns][e % kColumns];
    recent[e / kColumns][e % kColumns] = 0;
  }
}

//--- reduce_slices: st_shared, packed, Bits, ld_shared, <cstring>
// Sliced-K: the block has kSlices sets of kLanes threads, which have summed different parts of K. The first set adds
// the others' accumulators to its own, in order, through `room` in shared memory.
template <int kSlices, int kLanes, typename T, int kRows, int kColumns>
__device__ __forceinline__ void reduce_slices(T (&acc)[kRows][kColumns], uint32_t room) {
  constexpr int kVecSize = 16 / sizeof(T), kVectors = kRows * kColumns / kVecSize;
  const int slice = threadIdx.x / kLanes;
  const uint32_t own = room + 16 * (threadIdx.x % kLanes);
  const auto place = [&](int from, int v) { return own + 16 * kLanes * ((from - 1) * kVectors + v); };
  const auto vector = [&](int v) { return &acc[v * kVecSize / kColumns][v * kVecSize % kColumns]; };
  if (slice > 0) {
    #pragma unroll
    for (int v = 0; v < kVectors; ++v) st_shared(place(slice, v), packed<kVecSize>(vector(v)));
  }
  __syncthreads();  // The other sets have written.
  if (slice > 0) return;
  #pragma unroll
  for (int i = 0; i < (kSlices - 1) * kVectors; ++i) {
    const Bits<16> bits = ld_shared<16>(place(1 + i / kVectors, i % kVectors));
    T theirs[kVecSize];
    memcpy(theirs, &bits, 16);
    #pragma unroll
    for (int e = 0; e < kVecSize; ++e) vector(i % kVectors)[e] += theirs[e];
  }
}
