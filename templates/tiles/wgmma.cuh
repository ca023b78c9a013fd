//--- Wgmma: LaneLayout
// A warpgroup's tile has parts of 64 rows, one for each instruction. Each warp has 16 rows of each part; a lane has two
// of those, and two columns in every eight.
template <int kGroupRows, int kWarpColumns_>
struct Wgmma {
  static constexpr int kPartRows = 64, kParts = kGroupRows / kPartRows, kWarpRows = 16, kWarpColumns = kWarpColumns_;
  static constexpr int kSteps = 4;  // A k-tile has 128 bytes of K, and an instruction 32.
  using Layout = LaneLayout<2 * kParts, kWarpColumns / 4, 2, 4, 2, 8, kPartRows>;
};

//--- MatrixAddress
// An address as wgmma's descriptors have it: in units of 16 bytes, and without the block's rank above bit 17.
struct MatrixAddress {
  uint32_t units;

  __device__ static __forceinline__ MatrixAddress of(uint32_t address) { return {address % (1 << 18) / 16}; }
  __device__ __forceinline__ MatrixAddress plus(uint32_t n, int bytes) const { return {units + n * (bytes / 16)}; }
  __device__ __forceinline__ MatrixAddress operator+(int bytes) const { return plus(1, bytes); }
};

// For the `step`th quarter of a k-tile, from its `part`th 64 rows on. Above the address are the distance from box to
// box, that from 8 lines to the next 8, and the swizzle.
template <typename Tile>
__device__ __forceinline__ uint64_t descriptor(MatrixAddress tile, int part, int step) {
  constexpr uint32_t kLeading = Tile::kKMajor ? 1 : Tile::kBoxBytes / 16, kStride = 8 * Tile::kLineBytes / 16;
  constexpr uint64_t kSwizzle = 128 / Tile::kLineBytes;  // Its code, for lines of 128 or 64 bytes.
  const int offset = part * Tile::kBoxBytes + step * (Tile::kKMajor ? Tile::kLineBytes : Tile::kBoxBytes) / 4;
  return kSwizzle << 62 | uint64_t(kStride) << 32 | ((tile + offset).units + (kLeading << 16));
}

//--- wgmma_fence
// Orders what was done to the accumulators before the wgmmas that follow.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ __forceinline__ void wgmma_commit_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most the kPending newest groups of wgmmas are still running.
template <int kPending>
__device__ __forceinline__ void wgmma_wait_group() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(kPending) : "memory");
}

//--- fence_operands: <type_traits>
// The compiler thinks that a wgmma has finished once it is issued. This keeps it from moving any use of the
// accumulators across a wait or a fence.
template <typename T, int kRows, int kColumns>
__device__ __forceinline__ void fence_operands(T (&acc)[kRows][kColumns]) {
  #pragma unroll
  for (int e = 0; e < kRows * kColumns; ++e) {
    if constexpr (std::is_same_v<T, float>) asm volatile("" : "+f"(acc[e / kColumns][e % kColumns]) :: "memory");
    else asm volatile("" : "+r"(acc[e / kColumns][e % kColumns]) :: "memory");
  }
}

//--- zero_on_cuda_12
// For accumulators that the first wgmma overwrites. Unless they have a value, CUDA 12.4's ptxas runs wgmmas one at a
// time (C7515).
template <typename T, int kRows, int kColumns>
__device__ __forceinline__ void zero_on_cuda_12([[maybe_unused]] T (&acc)[kRows][kColumns]) {
#if __CUDACC_VER_MAJOR__ < 13
  #pragma unroll
  for (int e = 0; e < kRows * kColumns; ++e) acc[e / kColumns][e % kColumns] = 0;
#endif
}
