//--- encode_im2col_map: TensorMap, MapArguments, driver_function
// Along one axis of an image, a filter's base goes in steps from pixel `lower` to `upper` past the last.
struct PixelAxis {
  int64_t lower, upper;
  uint32_t step;
};

// Like encode_tensor_map, for a tensor whose dimensions are channels, the `axes` of an image, and images. A box has the
// first's side in channels, and the last's in pixels. CUTLASS clears a bit in the maps of small tensors, for a fault of
// drivers up to 13.1; Hopper ignores that bit.
template <typename T, int kRank>
static cudaError_t encode_im2col_map(TensorMap &map, const T *start, const Dimension (&dimensions)[kRank],
                                     const PixelAxis (&axes)[kRank - 2]) {
  using Encode = int (*)(TensorMap *, int type, uint32_t rank, const void *start, const uint64_t *extents,
                         const uint64_t *strides, const int *lower, const int *upper, uint32_t channels,
                         uint32_t pixels, const uint32_t *steps, int interleave, int swizzle, int l2_promotion,
                         int fill);
  static const auto encode = reinterpret_cast<Encode>(driver_function("cuTensorMapEncodeIm2col"));
  if (!encode) return cudaErrorCallRequiresNewerDriver;

  MapArguments<T, kRank> of(dimensions);
  if (of.is_empty) return cudaSuccess;  // The kernel will not use it.
  int lower[kRank - 2], upper[kRank - 2];
  for (int axis = 0; axis < kRank - 2; ++axis) {
    lower[axis] = axes[axis].lower;
    upper[axis] = axes[axis].upper;
    of.steps[axis + 1] = axes[axis].step;
  }
  const int status = encode(&map, of.kType, kRank, start, of.extents, of.strides + 1, lower, upper, of.box[0],
                            of.box[kRank - 1], of.steps, 0, of.swizzle, of.kL2Promotion, 0);
  return status == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

//--- PixelCoordinates: Mbarrier, TensorMap, Eviction, cp_async_bulk_tensor_load
// Of an im2col box: its first channel, the filter's base for its first pixel, and that pixel's image; then its tap.
template <int kRank>
struct PixelCoordinates { int at[kRank], tap[kRank - 2]; };

// As for any other box. The base walks on across rows and images, and whatever a tap finds outside its image is zero.
template <int kBlocks = 1, int kRank>
__device__ __forceinline__ void cp_async_bulk_tensor_load(uint32_t to, Mbarrier landed, const TensorMap &map,
                                                          PixelCoordinates<kRank> box, Eviction eviction,
                                                          int first_rank) {
  const auto &at = box.at;
  const uint16_t ranks = ((1 << kBlocks) - 1) << first_rank;
  const uint16_t w = box.tap[0], h = box.tap[1 % (kRank - 2)], d = box.tap[2 % (kRank - 2)];
#define KERNWRIGHT_BULK(rank, corner, tap)                                                                      \
  KERNWRIGHT_EITHER("cp.async.bulk.tensor." rank ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes", \
                    " [%0], [%2, " corner "], [%1], " tap)
#define KERNWRIGHT_EITHER(name, operands)                                                                       \
  do {                                                                                                          \
    if constexpr (kBlocks == 1) asm volatile(name ".L2::cache_hint" operands ", %12;" KERNWRIGHT_OPERANDS);     \
    else asm volatile(name ".multicast::cluster.L2::cache_hint" operands ", %3, %12;" KERNWRIGHT_OPERANDS);     \
  } while (false)
#define KERNWRIGHT_OPERANDS                                                                                     \
  :: "r"(to), "r"(landed.address), "l"(&map), "h"(ranks), "r"(at[0]), "r"(at[1]), "r"(at[2]),                   \
     "r"(at[3 % kRank]), "r"(at[4 % kRank]), "h"(w), "h"(h), "h"(d), "l"(uint64_t(eviction)) : "memory"
  if constexpr (kRank == 3) KERNWRIGHT_BULK("3d", "{%4, %5, %6}", "{%9}");
  else if constexpr (kRank == 4) KERNWRIGHT_BULK("4d", "{%4, %5, %6, %7}", "{%9, %10}");
  else KERNWRIGHT_BULK("5d", "{%4, %5, %6, %7, %8}", "{%9, %10, %11}");
#undef KERNWRIGHT_BULK
#undef KERNWRIGHT_EITHER
#undef KERNWRIGHT_OPERANDS
}
