//--- aligned_shared_memory
// The address of the block's dynamic shared memory. TMA's and wgmma's swizzles repeat every 1,024 bytes.
__device__ __forceinline__ uint32_t aligned_shared_memory() {
  extern __shared__ __align__(1024) uint8_t aligned_shared[];
  return uint32_t(__cvta_generic_to_shared(aligned_shared));
}

//--- warp_uniform
// Tells the compiler that a whole warp has one value, which it then keeps in a uniform register.
__device__ __forceinline__ uint32_t warp_uniform(uint32_t value) { return __shfl_sync(0xffffffff, value, 0); }

//--- elect_sync
// True in one lane of a warp, always the same one.
__device__ __forceinline__ bool elect_sync() {
  int is_chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(is_chosen));
  return is_chosen;
}

//--- Mbarrier: map_shared_rank
// A phase ends when all have arrived and the bytes that were expected have landed.
struct Mbarrier {
  uint32_t address;

  __device__ __forceinline__ Mbarrier operator[](int number) const { return {address + 8 * number}; }

  __device__ __forceinline__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(address), "r"(arrivals) : "memory");
  }

  __device__ __forceinline__ void arrive_expect_tx(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(address), "r"(bytes) : "memory");
  }

  __device__ __forceinline__ void arrive_if(bool wanted) const {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }"
                 :: "r"(address), "r"(int(wanted)) : "memory");
  }

  // Waits for the phase of this parity to end. On a new barrier, one of parity 1 counts as having ended.
  __device__ __forceinline__ void wait(uint32_t parity) const {
    asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }"
                 :: "r"(address), "r"(parity) : "memory");
  }

  // The same barrier in any block of the cluster, on which one can only arrive.
  __device__ __forceinline__ Mbarrier mapa(int rank) const { return {map_shared_rank(address, rank)}; }
};

//--- fence_proxy_async
// Orders this thread's ordinary accesses to shared memory before what TMA or wgmma then does there.
__device__ __forceinline__ void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

//--- publish_barriers: fence_mbarrier_init, fence_proxy_async, cluster_arrive_relaxed, cluster_wait
// All threads of the cluster meet, and can then use the barriers that any of them has initialised.
template <int kCluster>
__device__ __forceinline__ void publish_barriers() {
  fence_mbarrier_init();
  fence_proxy_async();
  __syncthreads();
  if constexpr (kCluster > 1) {
    cluster_arrive_relaxed();  // One that releases would wait for a round trip to L2.
    cluster_wait();
  }
}

//--- PipelineState
// A stage of a pipeline, and the parity of the lap.
template <int kStages>
struct PipelineState {
  uint32_t stage = 0, parity = 0;

  __device__ __forceinline__ void advance() {
    const bool wraps = stage == kStages - 1;
    stage = wraps ? 0 : stage + 1;
    parity ^= wraps;
  }

  __device__ __forceinline__ void skip(uint32_t count) {
    parity ^= (stage + count) / kStages % 2;
    stage = (stage + count) % kStages;
  }
};

//--- TmaPipeline: PipelineState, Mbarrier
// Stages that a producer has TMA fill and consumers read. Each has two barriers: `full` counts its bytes, and `empty`
// the warps that have finished with it, in each of the kSharers blocks whose loads write to it.
template <int kStages, int kStageBytes, int kSharers>
struct TmaPipeline {
  using State = PipelineState<kStages>;
  Mbarrier full, empty, released;  // The last is `empty` in the block that this lane reports to.
  int lane;

  __device__ __forceinline__ TmaPipeline(Mbarrier first, int lane, int rank)
      : full(first), empty(first[kStages]),
        released(kSharers > 1 ? empty.mapa(rank - rank % kSharers + lane % kSharers) : empty), lane(lane) {}

  __device__ __forceinline__ Mbarrier end() const { return empty[kStages]; }

  __device__ __forceinline__ void init(int reading_warps, int producers = 1) const {
    for (int stage = 0; stage < kStages; ++stage) {
      full[stage].init(producers);
      empty[stage].init(reading_warps * kSharers);
    }
  }

  // Gives the barrier at which the stage's loads are to count.
  __device__ __forceinline__ Mbarrier producer_acquire(State state) const {
    empty[state.stage].wait(state.parity ^ 1);  // Every consumer has released it since the last lap.
    full[state.stage].arrive_expect_tx(kStageBytes);
    return full[state.stage];
  }

  // Other blocks' consumers arrive on this one's barriers, so it must stay until they all have.
  __device__ __forceinline__ void producer_tail(State state) const {
    if constexpr (kSharers > 1) {
      #pragma unroll 1
      for (int left = kStages; left > 0; --left, state.advance()) empty[state.stage].wait(state.parity ^ 1);
    }
  }

  __device__ __forceinline__ void consumer_wait(State state) const { full[state.stage].wait(state.parity); }

  __device__ __forceinline__ void consumer_release(uint32_t stage, bool wanted = true) const {
    released[stage].arrive_if(lane < kSharers && wanted);
  }
};

//--- WarpRoles
// Two or three warpgroups of consumers, and then the producer's. Consumers either ping-pong, each with tiles of its
// own, or cooperate on every tile.
template <bool kPingPong, int kConsumers = 2, int kLent = 0>
struct WarpRoles {
  static constexpr int kGroupWarps = 4, kGroupThreads = 32 * kGroupWarps, kConsumerWarps = kConsumers * kGroupWarps;
  static constexpr int kTurns = kPingPong ? kConsumers : 1, kTileWarps = kConsumerWarps / kTurns;
  // Every thread starts with 168 registers, or with three consumers 128. Each consumer may lend the producer some.
  static constexpr int kProducerRegisters = (kConsumers == 2 ? 40 : 32) + kConsumers * kLent;
  static constexpr int kConsumerRegisters = (kConsumers == 2 ? 232 : 160) - kLent;

  __device__ static __forceinline__ void become_producer() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(kProducerRegisters));
  }

  __device__ static __forceinline__ void become_consumer() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(kConsumerRegisters));
  }

  // Consumers that take turns have a named barrier each, at which the one before lets it start.
  __device__ static __forceinline__ void wait_for_turn(int own) {
    asm volatile("bar.sync %0, %1;" :: "r"(1 + own), "n"(2 * kGroupThreads) : "memory");
  }

  __device__ static __forceinline__ void pass_turn(int own) {
    const int next = kConsumers == 2 ? 1 - own : (own + 1) % kConsumers;
    asm volatile("bar.arrive %0, %1;" :: "r"(1 + next), "n"(2 * kGroupThreads) : "memory");
  }
};
