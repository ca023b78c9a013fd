// Blocks of a cluster add up each other's words, with a switch for each fault. Other helpers are the library's own.
// A line that a fault's report must name has that fault's name in a comment, at its end or just above.

enum Fault { FAULT_NAMES };

constexpr int kThreads = 64, kRounds = 2;

// Whole warps arrive, and then wait. What they did before is then visible to the whole cluster.
__device__ __forceinline__ void cluster_arrive() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }

template <int kBytes>
__device__ __forceinline__ void st_shared_cluster(uint32_t to, const Bits<kBytes> &bits) {
  const uint32_t *const w = bits.word;
  if constexpr (kBytes == 16) {
    asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "r"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("st.shared::cluster.v2.b32 [%0], {%1, %2};" :: "r"(to), "r"(w[0]), "r"(w[1]) : "memory");
  } else {
    asm volatile("st.shared::cluster.u%2 [%0], %1;" :: "r"(to), "r"(w[0]), "n"(kBytes * 8) : "memory");
  }
}

// An arrival, in any block, that orders this thread's accesses before those of whoever waits there.
__device__ __forceinline__ void release_to_cluster(Mbarrier barrier) {
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" :: "r"(barrier.address) : "memory");
}

template <int kBytes>
__device__ Bits<kBytes> filled(uint32_t value) {
  Bits<kBytes> bits;
  for (uint32_t &word : bits.word) word = value++;
  return bits;
}

template <int kBytes>
__device__ uint32_t total(Bits<kBytes> bits) {
  uint32_t sum = 0;
  for (uint32_t word : bits.word) sum += word;
  return sum;
}

// Each thread reads a slot of every block. Both warps read the same ones.
template <int kBytes>
__global__ void pull(uint32_t *words, int blocks, Fault fault) {
  wait_for_previous_kernel();
  const uint32_t slots = shared_memory();
  uint32_t &word = words[blockIdx.x * kThreads + threadIdx.x];
  for (int round = 0; round < kRounds; ++round) {
    st_shared(slots + threadIdx.x * kBytes, filled<kBytes>(word % 8));
    if (fault == kNoFirstBarrier || (fault == kOnlyTheBlockMeets && round > 0)) {
      __syncthreads();
    } else {
      if (fault == kRelaxedArrival) cluster_arrive_relaxed(); else cluster_arrive();
      cluster_wait();
    }
    word = 0;
    for (int rank = 0; rank < blocks + (fault == kNoSuchRank); ++rank) {
      const uint32_t from = map_shared_rank(slots + threadIdx.x % 32 * kBytes, rank);
      // kNoFirstBarrier kOnlyTheBlockMeets kRelaxedArrival kNoSuchRank kEarlyReuse kEarlyExit kOneWarpGoesOn
      word += total(ld_shared_cluster<kBytes>(from));
    }
    if (fault == (round == 0 ? kEarlyReuse : kEarlyExit)) {
      __syncthreads();
    } else if (fault != kOneWarpGoesOn || threadIdx.x < 32) {
      cluster_sync();
    } else {
      return;
    }
  }
}

// Each thread writes a slot in every block, by st.async or by a plain store and an arrival.
template <int kBytes, bool kIsAsync>
__global__ void push(uint32_t *words, int blocks, Fault fault) {
  wait_for_previous_kernel();
  const Mbarrier full = {shared_memory()}, empty = full[1];
  const uint32_t slots = shared_memory() + 16 + threadIdx.x * kBytes;
  uint32_t &word = words[blockIdx.x * kThreads + threadIdx.x];
  if (threadIdx.x == 0) {
    full.init(kIsAsync ? 1 : blocks * kThreads);
    empty.init(blocks * kThreads);
    fence_mbarrier_init();
  }
  cluster_arrive_relaxed();
  cluster_wait();
  for (int round = 0; round < kRounds; ++round) {
    if (round > 0 && fault != kNoWaitForReaders) acquire_from_cluster(empty, 0);
    if (kIsAsync && threadIdx.x == 0) full.arrive_expect_tx(blocks * kThreads * kBytes + 4 * (fault == kTooManyBytes));
    for (int rank = 0; rank < blocks; ++rank) {
      const uint32_t to = map_shared_rank(slots + (fault == kSameSlot ? 0 : cluster_rank()) * kThreads * kBytes, rank);
      const Mbarrier landed = full.mapa(fault == kWrongBarrier ? 0 : rank);
      if constexpr (kIsAsync) {
        st_async(to, filled<kBytes>(word % 8), landed);  // kNoWaitForReaders kWrongBarrier kSameSlot kNobodyWaits
      } else {
        st_shared_cluster(to, filled<kBytes>(word % 8));
        release_to_cluster(landed);
      }
    }
    if (fault == kNobodyWaits) return;
    if (fault != kNoWaitForBytes) acquire_from_cluster(full, round % 2);  // kTooManyBytes
    word = 0;
    for (int rank = 0; rank < blocks; ++rank) {
      word += total(ld_shared<kBytes>(slots + rank * kThreads * kBytes));  // kNoWaitForBytes
    }
    for (int rank = 0; rank < blocks && round == 0; ++rank) release_to_cluster(empty.mapa(rank));
  }
}

using Kernel = void (*)(uint32_t *, int, Fault);
const Kernel kKernels[] = {pull<1>, pull<4>, pull<16>, push<2, false>, push<16, false>, push<4, true>, push<8, true>,
                           push<16, true>};

template <int kCluster>
int launch_two(Kernel kernel, uint32_t *words, Fault fault) {
  constexpr int kSharedBytes = 16 + kCluster * kThreads * 16;
  return launch_grid<kCluster>(kernel, 2 * kCluster, kThreads, kSharedBytes, 0, words, kCluster, fault);
}

extern "C" int launch(uint32_t *words, long number, long blocks, long fault) {
  const Kernel kernel = kKernels[number];
  if (blocks == 16) allow_large_cluster(kernel);
  const auto launcher =
      blocks == 1 ? launch_two<1> : blocks == 3 ? launch_two<3> : blocks == 9 ? launch_two<9> : launch_two<16>;
  return launcher(kernel, words, Fault(fault));
}
