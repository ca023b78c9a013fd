//--- GatheredTile: TmaTile, Swizzled, Share
// A K-major tile whose rows TMA cannot find. A warpgroup copies them by cp.async, and swizzles them as TMA would.
template <typename T, int kOuter>
struct GatheredTile : TmaTile<true, kOuter>, Swizzled<> {
  static constexpr int kRows = kOuter, kChunkBytes = 16, kChunks = GatheredTile::kLineBytes / kChunkBytes;
};

// Eight neighbouring threads take a row. A thread's rows are a multiple of 8 apart, and so have one swizzle.
template <typename T, int kOuter, typename A, int kThreads>
struct Share<GatheredTile<T, kOuter>, A, kThreads> {
  using Tile = GatheredTile<T, kOuter>;
  static constexpr int kRowAccesses = Tile::kChunks, kRoundRows = kThreads / kRowAccesses;
  static constexpr int kRounds = (kOuter + kRoundRows - 1) / kRoundRows;
  static_assert(A::kBytes == Tile::kChunkBytes && (kRounds == 1 || kOuter % kRoundRows == 0));
  int row, column;
  uint32_t offset;

  __device__ static bool is_empty() { return kOuter < kRoundRows && threadIdx.x % kThreads >= kOuter * kRowAccesses; }

  __device__ __forceinline__ explicit Share(int round) {
    const int own_row = threadIdx.x % kThreads / kRowAccesses, chunk = threadIdx.x % kRowAccesses;
    row = own_row + round * kRoundRows;
    column = chunk * A::kWidth;
    offset = row * Tile::kLineBytes + (chunk ^ own_row % Tile::kChunks) * Tile::kChunkBytes;
  }
};

//--- GatheringPipeline: TmaPipeline, Mbarrier, fence_proxy_async, cp_async_commit_group, cp_async_wait_group
// TMA brings kTmaBytes of each stage, and kProducers threads copy the rest by cp.async. One barrier counts both.
template <int kStages, int kTmaBytes, int kSharers, int kProducers>
struct GatheringPipeline : TmaPipeline<kStages, kTmaBytes, kSharers> {
  using Base = TmaPipeline<kStages, kTmaBytes, kSharers>;
  using State = typename Base::State;
  using Base::Base, Base::full, Base::empty;

  __device__ __forceinline__ void init(int reading_warps) const { Base::init(reading_warps, 1 + kProducers); }

  // For every producer, of which one `issues` TMA's loads.
  __device__ __forceinline__ Mbarrier producer_acquire(State state, bool issues) const {
    empty[state.stage].wait(state.parity ^ 1);  // Every consumer has released it since the last lap.
    if (issues) full[state.stage].arrive_expect_tx(kTmaBytes);
    return full[state.stage];
  }

  // The thread arrives once its copies have landed. With .noinc, that is one of the arrivals that `init` expects.
  __device__ __forceinline__ void producer_commit(State state) const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(full[state.stage].address) : "memory");
  }

  __device__ __forceinline__ void producer_tail(State state) const {
    cp_async_commit_group();
    cp_async_wait_group<0>();  // No thread exits with copies in flight.
    Base::producer_tail(state);
  }

  __device__ __forceinline__ void consumer_wait(State state) const {
    Base::consumer_wait(state);
    fence_proxy_async();  // cp.async wrote through the generic proxy, and wgmma reads through the async one.
  }
};
