//--- cluster_rank
// The block's place in its cluster.
__device__ __forceinline__ int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

//--- map_shared_rank
// The same place in the shared memory of any block of the cluster. That exists only from the cluster's first
// barrier until the block exits.
__device__ __forceinline__ uint32_t map_shared_rank(uint32_t address, int rank) {
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

//--- cluster_arrive_relaxed
// Whole warps arrive, and then wait. It tells only that the block has started, and of its mbarriers if
// fence_mbarrier_init came first. An arrival that releases would wait for all earlier stores to global memory.
__device__ __forceinline__ void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

//--- cluster_wait
// Waits until every thread of the cluster has arrived or exited.
__device__ __forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

//--- fence_mbarrier_init
// Orders this thread's initialisation of mbarriers before its next arrival at the cluster's barrier.
__device__ __forceinline__ void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

//--- st_async: Bits, Mbarrier
// Starts a store to any block of a cluster of two or more. Its bytes count at `landed`, which is in that block too.
template <int kBytes>
__device__ __forceinline__ void st_async(uint32_t to, const Bits<kBytes> &bits, Mbarrier landed) {
  const uint32_t *const w = bits.word;
  if constexpr (kBytes == 16) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
                 :: "r"(to), "r"(landed.address), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%2, %3}, [%1];"
                 :: "r"(to), "r"(landed.address), "r"(w[0]), "r"(w[1]) : "memory");
  } else {
    static_assert(kBytes == 4);
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];"
                 :: "r"(to), "r"(landed.address), "r"(w[0]) : "memory");
  }
}

//--- acquire_from_cluster: Mbarrier
// A wait on the block's own barrier, after which other blocks' stores are visible.
__device__ __forceinline__ void acquire_from_cluster(Mbarrier barrier, uint32_t parity) {
  asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%0], %1;"
               " @!p bra AGAIN; }" :: "r"(barrier.address), "r"(parity) : "memory");
}

//--- cluster_sync
// Waits for every thread of the cluster, whose earlier accesses to shared memory are then done.
__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

//--- ld_shared_cluster: Bits
// Loads from any block of the cluster, at an address from map_shared_rank.
template <int kBytes>
__device__ __forceinline__ Bits<kBytes> ld_shared_cluster(uint32_t from) {
  Bits<kBytes> bits;
  uint32_t *const w = bits.word;
  if constexpr (kBytes == 16) {
    asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(from) : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.shared::cluster.v2.b32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "r"(from) : "memory");
  } else {
    asm volatile("ld.shared::cluster.u%2 %0, [%1];" : "=r"(w[0]) : "r"(from), "n"(kBytes * 8) : "memory");
  }
  return bits;
}
