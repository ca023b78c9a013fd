//--- SortedRows
// The rows of a grouped product. Expert e has the rows order[starts[e]] to order[starts[e + 1] - 1], which ascend.
struct SortedRows {
  int *order, *starts;
  int rows, experts;
};

//--- sort_rows: SortedRows, ceil_div, lesser
// Block e writes expert e's part. Each warp has a stretch of the rows, which it reads twice: to count, and to place.
template <int kThreads, int kBatch, typename ExpertOf>
__device__ __forceinline__ void sort_rows(SortedRows sorted, ExpertOf expert_of) {
  constexpr int kWarps = kThreads / 32;
  constexpr unsigned kAllLanes = 0xffffffff;
  const int own = blockIdx.x, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int stretch = ceil_div(sorted.rows, kThreads) * 32, stop = lesser((warp + 1) * stretch, sorted.rows);
  const auto for_rows = [&](auto take) {
    #pragma unroll 1
    for (int first = warp * stretch; first < stop; first += 32 * kBatch) {
      int experts[kBatch];
      #pragma unroll
      for (int i = 0; i < kBatch; ++i) experts[i] = expert_of(lesser(first + 32 * i + lane, stop - 1));
      #pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int row = first + 32 * i + lane;
        take(row, row < stop ? experts[i] : sorted.experts);
      }
    }
  };

  int earlier = 0, matching = 0;
  for_rows([&](int, int expert) { earlier += expert < own, matching += expert == own; });
  earlier = __reduce_add_sync(kAllLanes, earlier), matching = __reduce_add_sync(kAllLanes, matching);
  __shared__ int2 counts[kWarps];
  if (lane == 0) counts[warp] = {earlier, matching};
  __syncthreads();  // Every warp has posted its counts.
  const int2 posted = lane < kWarps ? counts[lane] : int2();
  const int start = __reduce_add_sync(kAllLanes, posted.x);
  int place = start + __reduce_add_sync(kAllLanes, lane < warp ? posted.y : 0);
  if (threadIdx.x == 0) sorted.starts[own] = start;
  if (threadIdx.x == 0 && own == sorted.experts - 1) sorted.starts[sorted.experts] = sorted.rows;

  if (matching == 0) return;
  for_rows([&](int row, int expert) {
    const unsigned matches = __ballot_sync(kAllLanes, expert == own);
    if (expert == own) sorted.order[place + __popc(matches & ((1u << lane) - 1))] = row;
    place += __popc(matches);
  });
}

//--- RoutedScheduler: SortedRows, ceil_div, lesser, swizzled_order
// `rows` places in the sorted order, from `first_row` on. `across` numbers the tiles that have the same ones.
struct RoutedTile {
  int expert, first_row, rows, across;
};

// Tiles are numbered expert by expert, with no gaps. Each warp finds them for itself: its lanes hold a window of 32
// experts, which only moves on, so it must ask for tiles in order.
template <int kTileRows, int kSwizzleRows, int kFewRows>
class RoutedScheduler {
  static constexpr unsigned kAllLanes = 0xffffffff;

 public:
  __device__ __forceinline__ RoutedScheduler(SortedRows sorted, int across) : sorted_(sorted), across_(across) {}

  __device__ __forceinline__ int count_tiles() const {
    if (!is_sorted()) return sorted_.rows * across_;
    int own = 0;
    for (int expert = lane(); expert < sorted_.experts; expert += 32) {
      own += ceil_div(sorted_.starts[expert + 1] - sorted_.starts[expert], kTileRows);
    }
    return __reduce_add_sync(kAllLanes, own) * across_;
  }

  // One past the last has no rows.
  template <typename ExpertOf>
  __device__ __forceinline__ RoutedTile tile(int number, ExpertOf expert_of) {
    const int down = number / across_;
    if (!is_sorted()) return {expert_of(down), down, 1, number % across_};
    for (int passed; (passed = __shfl_sync(kAllLanes, tiles_through_, 31)) <= down;) {
      if (window_ + 32 >= sorted_.experts) return {};
      move_on(passed);
    }
    const int holder = __popc(__ballot_sync(kAllLanes, tiles_through_ <= down));
    const int start = __shfl_sync(kAllLanes, start_, holder), rows = __shfl_sync(kAllLanes, rows_, holder);
    const int height = ceil_div(rows, kTileRows), top = __shfl_sync(kAllLanes, tiles_through_, holder) - height;
    const int group_tiles = lesser(height, kSwizzleRows) * across_;
    const TileIndex own = swizzled_order<kSwizzleRows>(number - top * across_, height, group_tiles);
    return {window_ + holder, start + own.row * kTileRows, lesser(rows - own.row * kTileRows, kTileRows), own.column};
  }

  // The row at a place in the order, or the last one past its end. The load is not volatile, so that all uses of one
  // place share it. It still cannot come before the wait for the sort, since a place comes from `tile`.
  __device__ __forceinline__ int row(int place) const {
    int row = lesser(place, sorted_.rows - 1);
    asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1]; }"
        : "+r"(row) : "l"(&sorted_.order[row]), "r"(int(is_sorted())));
    __builtin_assume(row >= 0);
    return row;
  }

 private:
  __device__ static int lane() { return threadIdx.x % 32; }
  __device__ __forceinline__ bool is_sorted() const { return sorted_.rows > kFewRows; }

  __device__ __forceinline__ void move_on(int tiles_passed) {
    window_ += 32;
    start_ = sorted_.starts[lesser(window_ + lane(), sorted_.experts)];
    rows_ = sorted_.starts[lesser(window_ + lane() + 1, sorted_.experts)] - start_;
    tiles_through_ = ceil_div(rows_, kTileRows);
    #pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int before = __shfl_up_sync(kAllLanes, tiles_through_, distance);
      if (lane() >= distance) tiles_through_ += before;
    }
    tiles_through_ += tiles_passed;
  }

  const SortedRows sorted_;
  const int across_;
  int window_ = -32;          // The expert of lane 0.
  int start_ = 0, rows_ = 0;  // Those of this lane's expert,
  int tiles_through_ = 0;     // and the tiles down the rows that it and all before it have.
};
