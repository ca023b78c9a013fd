//--- GatheredTile: TmaTile, Share
// A K-major tile whose rows TMA cannot find. Threads copy them by cp.async, and swizzle them as TMA would.
template <typename T, int kOuter>
struct GatheredTile : TmaTile<true, kOuter> {};

// Eight neighbouring threads take a row. A thread's rows are 8 apart, and so have one swizzle.
template <typename T, int kOuter, typename A, int kThreads>
struct Share<GatheredTile<T, kOuter>, A, kThreads> {
  static constexpr int kLineBytes = GatheredTile<T, kOuter>::kLineBytes, kRowAccesses = kLineBytes / A::kBytes;
  static constexpr int kRoundRows = kThreads / kRowAccesses, kRounds = kOuter / kRoundRows;
  static_assert(kRowAccesses == 8 && kRoundRows == 8 && kOuter % kRoundRows == 0);
  int row, column;
  uint32_t offset;

  __device__ static bool is_empty() { return false; }

  __device__ __forceinline__ explicit Share(int round) {
    const int own_row = threadIdx.x % kThreads / kRowAccesses, chunk = threadIdx.x % kRowAccesses;
    row = own_row + round * kRoundRows;
    column = chunk * A::kWidth;
    offset = row * kLineBytes + (chunk ^ own_row) * A::kBytes;
  }
};

//--- GatheringPipeline: TmaPipeline, Mbarrier, fence_proxy_async
// TMA brings kTmaBytes of each stage, and two warps copy the rest. cp.async writes through the generic proxy and
// wgmma reads through the async one, so a proxy fence must come between. A thread of its own relays each stage through
// one: in a consumer, the fence would wait for the epilogue's stores.
template <int kStages, int kTmaBytes, int kSharers>
struct GatheringPipeline : TmaPipeline<kStages, kTmaBytes, kSharers> {
  using Base = TmaPipeline<kStages, kTmaBytes, kSharers>;
  using State = typename Base::State;
  using Base::Base, Base::full, Base::empty;
  static constexpr int kCopyingWarps = 2, kCopiers = 32 * kCopyingWarps, kTmaWarp = kCopyingWarps;

  __device__ __forceinline__ Mbarrier copied() const { return Base::end(); }  // One for each stage.
  __device__ __forceinline__ Mbarrier end() const { return copied()[kStages]; }

  __device__ __forceinline__ void init(int reading_warps) const {
    Base::init(reading_warps, 2);  // TMA's thread, and the relay.
    for (int stage = 0; stage < kStages; ++stage) copied()[stage].init(kCopiers);
  }

  // Every consumer has released the stage since the last lap.
  __device__ __forceinline__ void copier_acquire(State state) const { empty[state.stage].wait(state.parity ^ 1); }

  // The thread arrives once its copies have landed. With .noinc, that is one of the arrivals that `init` expects.
  __device__ __forceinline__ void copier_commit(State state) const {
    const uint32_t address = copied()[state.stage].address;
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(address) : "memory");
  }

  __device__ __forceinline__ void relay(State state) const {
    copied()[state.stage].wait(state.parity);
    fence_proxy_async();  // For wgmma.
    full[state.stage].arrive_if(true);
  }
};
