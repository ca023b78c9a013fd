//--- TensorMap
// CUtensorMap, which is opaque, spelt out so that this file needs no header of the driver's.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

//--- driver_function
// Null if the driver is too old to have it.
static void *driver_function(const char *name) {
  void *found = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint(name, &found, cudaEnableDefault);
#endif
  return found;
}

//--- MapArguments
struct Dimension {
  int64_t extent, stride;  // In elements.
  uint32_t box;
};

// A tensor as the driver takes it. In cuda.h's enumerations: unsigned integers of T's size; none, or 32, 64 or 128
// bytes of swizzle; and 128 bytes of promotion.
template <typename T, int kRank>
struct MapArguments {
  static constexpr int kType = sizeof(T) / 2, kL2Promotion = 2;
  int swizzle;
  uint64_t extents[kRank], strides[kRank];
  uint32_t box[kRank], steps[kRank];
  bool is_empty = false;

  explicit MapArguments(const Dimension (&dimensions)[kRank]) {
    const int line_bytes = dimensions[0].box * sizeof(T);
    swizzle = line_bytes < 32 ? 0 : line_bytes / 64 + 1;
    for (int axis = 0; axis < kRank; ++axis) {
      is_empty |= dimensions[axis].extent == 0;
      extents[axis] = dimensions[axis].extent;
      strides[axis] = dimensions[axis].stride * sizeof(T);
      box[axis] = dimensions[axis].box;
      steps[axis] = 1;
    }
  }
};

//--- encode_tensor_map: TensorMap, MapArguments, driver_function
// Fills in the map of a tensor, whose first dimension is contiguous. In shared memory, the rows of a box
// are swizzled over their whole length. Loads past an edge give zeros, and stores there are dropped.
template <typename T, int kRank>
static cudaError_t encode_tensor_map(TensorMap &map, const T *start, const Dimension (&dimensions)[kRank]) {
  using Encode = int (*)(TensorMap *, int type, uint32_t rank, const void *start, const uint64_t *extents,
                         const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                         int swizzle, int l2_promotion, int fill);
  static const auto encode = reinterpret_cast<Encode>(driver_function("cuTensorMapEncodeTiled"));
  if (!encode) return cudaErrorCallRequiresNewerDriver;

  const MapArguments<T, kRank> of(dimensions);
  if (of.is_empty) return cudaSuccess;  // The kernel will not use it.
  const int status = encode(&map, of.kType, kRank, start, of.extents, of.strides + 1, of.box, of.steps, 0, of.swizzle,
                            of.kL2Promotion, 0);
  return status == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

//--- prefetch_tensormap: TensorMap
__device__ __forceinline__ void prefetch_tensormap(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}

//--- Coordinates
template <int kRank>
struct Coordinates { int at[kRank]; };  // Of a box's corner.

//--- Eviction
// L2's policies, as createpolicy encodes them and as CUTLASS passes them. What is read once should leave first.
enum class Eviction : uint64_t { kNormal = 0x1000000000000000, kFirst = 0x12f0000000000000 };

//--- cp_async_bulk_tensor_load: Mbarrier, TensorMap, Coordinates, Eviction
// Starts a copy to shared memory, whose bytes count at `landed`. With several kBlocks, it goes to the same
// place in each from `first_rank` on, and counts in each.
template <int kBlocks = 1, int kRank>
__device__ __forceinline__ void cp_async_bulk_tensor_load(uint32_t to, Mbarrier landed, const TensorMap &map,
                                                          Coordinates<kRank> box,
                                                          Eviction eviction = Eviction::kNormal, int first_rank = 0) {
  const auto &at = box.at;
  const uint16_t ranks = ((1 << kBlocks) - 1) << first_rank;
#define KERNWRIGHT_BULK(rank, corner)                                                                       \
  KERNWRIGHT_EITHER("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes",    \
                    " [%0], [%2, " corner "], [%1]")
#define KERNWRIGHT_EITHER(name, operands)                                                                   \
  do {                                                                                                      \
    if constexpr (kBlocks == 1) asm volatile(name ".L2::cache_hint" operands ", %9;" KERNWRIGHT_OPERANDS);  \
    else asm volatile(name ".multicast::cluster.L2::cache_hint" operands ", %3, %9;" KERNWRIGHT_OPERANDS);  \
  } while (false)
#define KERNWRIGHT_OPERANDS                                                                                 \
  :: "r"(to), "r"(landed.address), "l"(&map), "h"(ranks), "r"(at[0]), "r"(at[1]), "r"(at[2 % kRank]),       \
     "r"(at[3 % kRank]), "r"(at[4 % kRank]), "l"(uint64_t(eviction)) : "memory"
  if constexpr (kRank == 2) KERNWRIGHT_BULK("2d", "{%4, %5}");
  else if constexpr (kRank == 3) KERNWRIGHT_BULK("3d", "{%4, %5, %6}");
  else if constexpr (kRank == 4) KERNWRIGHT_BULK("4d", "{%4, %5, %6, %7}");
  else KERNWRIGHT_BULK("5d", "{%4, %5, %6, %7, %8}");
#undef KERNWRIGHT_BULK
#undef KERNWRIGHT_EITHER
#undef KERNWRIGHT_OPERANDS
}

//--- TmaTile: Mbarrier, TensorMap, Eviction, cp_async_bulk_tensor_load
// A k-tile of kOuter rows of A or columns of B, in swizzled lines. If it is K-major, each of those is a line. Otherwise
// each 64 of them are a box with a line for each position along K, which wgmma transposes as it reads.
template <bool kKMajor_, int kOuter, int kSharers = 1>
struct TmaTile {
  static constexpr bool kKMajor = kKMajor_;
  static constexpr int kLineBytes = 128, kBoxSide = 64, kBoxBytes = kLineBytes * kBoxSide, kBytes = kLineBytes * kOuter;

  // box(outer, k) gives coordinates. Each of the kSharers blocks loads its share of every box for them all.
  template <typename Box>
  __device__ static __forceinline__ void load(uint32_t tile, Mbarrier landed, const TensorMap &map, Box box, int rank,
                                              bool is_read_once) {
    constexpr int kLines = kKMajor ? kOuter : kBoxSide;
    const int sharer = rank % kSharers, line = sharer * (kLines / kSharers);
    const Eviction eviction = is_read_once ? Eviction::kFirst : Eviction::kNormal;
    #pragma unroll
    for (int outer = 0; outer < kOuter; outer += kLines) {
      const uint32_t to = tile + (outer + line) * kLineBytes;
      cp_async_bulk_tensor_load<kSharers>(to, landed, map, kKMajor ? box(line, 0) : box(outer, line), eviction,
                                          rank - sharer);
    }
  }
};

//--- cp_async_bulk_tensor_store: TensorMap, Coordinates
// Starts a copy from shared memory, in this thread's current group.
template <int kRank>
__device__ __forceinline__ void cp_async_bulk_tensor_store(uint32_t from, const TensorMap &map,
                                                           Coordinates<kRank> box) {
  const auto &at = box.at;
#define KERNWRIGHT_BULK(rank, corner)                                                                       \
  asm volatile("cp.async.bulk.tensor." rank ".global.shared::cta.bulk_group [%1, " corner "], [%0];"        \
               :: "r"(from), "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2 % kRank]), "r"(at[3 % kRank]),     \
                  "r"(at[4 % kRank]) : "memory")
  if constexpr (kRank == 2) KERNWRIGHT_BULK("2d", "{%2, %3}");
  else if constexpr (kRank == 3) KERNWRIGHT_BULK("3d", "{%2, %3, %4}");
  else if constexpr (kRank == 4) KERNWRIGHT_BULK("4d", "{%2, %3, %4, %5}");
  else KERNWRIGHT_BULK("5d", "{%2, %3, %4, %5, %6}");
#undef KERNWRIGHT_BULK
}

__device__ __forceinline__ void cp_async_bulk_commit_group() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until all but this thread's kPending newest groups have read their shared memory.
template <int kPending>
__device__ __forceinline__ void cp_async_bulk_wait_group_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(kPending) : "memory");
}

//--- stmatrix_x4
// A warp stores four 8x8 matrices of 16-bit elements. Lane 8 * i + r gives the address of row r of matrix i.
template <bool kTransposed>
__device__ __forceinline__ void stmatrix_x4(uint32_t to, const uint32_t (&from)[4]) {
  if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :: "r"(to), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]) : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :: "r"(to), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]) : "memory");
  }
}

//--- TmaBuffers: Vector, Swizzled, Bits, ld_shared, ldmatrix_x4, st_shared, packed, stmatrix_x4, <cstring>
// A lane's pairs in 16x16 outputs, as wgmma leaves them: an upper and a lower one on the left, then on the right.
constexpr int kPatchVectors = 4;
template <typename T>
using Patch = Vector<Vector<T, 2>, kPatchVectors>;

// Each of kWarps warps has kCount buffers, for chunks of 16 rows that TMA swizzles. A lane moves a patch at a time,
// from its `first` pair of the chunk on. With kTransposed, each column is a line of the buffer, and otherwise each row.
template <typename T, int kColumns, int kCount, int kWarps, bool kTransposed>
struct TmaBuffers {
  static_assert(sizeof(T) == 2 || !kTransposed, "ldmatrix and stmatrix transpose only 16-bit elements");
  static constexpr int kLineBytes = (kTransposed ? 16 : kColumns) * sizeof(T), kChunkBytes = 16 * kColumns * sizeof(T);
  uint32_t start, end, own;

  __device__ __forceinline__ TmaBuffers(uint32_t room, int warp, int lane)
      : start(room + warp * kCount * kChunkBytes), end(room + kWarps * kCount * kChunkBytes),
        own(kTransposed      ? offset(lane / 8 % 2 * 8, lane / 16 * 8 + lane % 8)
            : sizeof(T) == 2 ? offset(lane % 16, lane / 16 * 8)
                             : offset(lane / 4, lane % 4 * 2)) {}

  __device__ static constexpr uint32_t offset(uint32_t row, uint32_t column) {
    const uint32_t line = (kTransposed ? column : row) * kLineBytes, along = (kTransposed ? row : column) * sizeof(T);
    return (line + along) ^ (line / 128 % (kLineBytes / 16) * 16);
  }

  __device__ __forceinline__ uint32_t address(int chunk) const { return start + chunk % kCount * kChunkBytes; }

  __device__ __forceinline__ uint32_t place(int chunk, int u) const {
    return address(chunk) + Swizzled<>::moved(own, offset(u % 2 * 8, u / 2 * 8));
  }

  __device__ __forceinline__ Patch<T> read(int chunk, int first) const {
    Patch<T> patch;
    if constexpr (sizeof(T) == 2) {
      uint32_t words[4];
      ldmatrix_x4<kTransposed>(words, place(chunk, first));
      memcpy(&patch, words, 16);
    } else {
      #pragma unroll
      for (int u = 0; u < kPatchVectors; ++u) {
        const Bits<2> pair = ld_shared<2>(place(chunk, first + u));
        memcpy(&patch.at[u], &pair, 2);
      }
    }
    return patch;
  }

  __device__ __forceinline__ void write(int chunk, int first, const Patch<T> &patch) const {
    if constexpr (sizeof(T) == 2) {
      stmatrix_x4<kTransposed>(place(chunk, first), packed<kPatchVectors>(patch.at).word);
    } else {
      #pragma unroll
      for (int u = 0; u < kPatchVectors; ++u) st_shared(place(chunk, first + u), packed<1>(&patch.at[u]));
    }
  }
};

//--- pair_of: Vector
template <typename T>
__device__ __forceinline__ Vector<T, 2> pair_of(const T *two) { return {{two[0], two[1]}}; }

//--- ChunkArrivals: Mbarrier
// A barrier for each of a warp's kCount buffers, at which TMA's loads count.
template <int kCount>
struct ChunkArrivals {
  Mbarrier first;
  uint32_t parities = 0;  // A bit for each.

  __device__ __forceinline__ Mbarrier expect(int chunk, int bytes) const {
    first[chunk % kCount].arrive_expect_tx(bytes);
    return first[chunk % kCount];
  }

  __device__ __forceinline__ void wait(int chunk) {
    first[chunk % kCount].wait(parities >> (chunk % kCount) & 1);
    parities ^= 1 << (chunk % kCount);
  }
};
