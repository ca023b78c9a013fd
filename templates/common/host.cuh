//--- Span
// The memory of one argument. Its length is a double, which cannot overflow and is exact up to the limit.
struct Span { uintptr_t start; double bytes; };

//--- dense: Span, <initializer_list>
static Span dense(const void *pointer, double bytes, std::initializer_list<int64_t> extents) {
  for (const int64_t extent : extents) bytes = extent == 0 ? 0 : bytes * double(extent);
  return {reinterpret_cast<uintptr_t>(pointer), bytes};
}

//--- strided: Span
template <int kRank>
static Span strided(const void *pointer, double element_bytes, const int64_t (&extents)[kRank],
                    const int64_t (&strides)[kRank]) {
  double elements = 1;
  for (int axis = 0; axis < kRank; ++axis) {
    if (extents[axis] == 0) return {0, 0};
    elements += double(extents[axis] - 1) * double(strides[axis]);
  }
  return {reinterpret_cast<uintptr_t>(pointer), elements * element_bytes};
}

//--- in_whole_bytes: Span, <type_traits>
// An odd number of four-bit elements take all of their last byte.
static Span in_whole_bytes(Span a) { return {a.start, std::ceil(a.bytes)}; }

//--- is_misplaced: Span
static bool is_misplaced(Span a, uintptr_t alignment) { return a.bytes > 0 && (!a.start || a.start % alignment != 0); }

//--- overlap: Span
static bool overlap(Span a, Span b) {
  return a.bytes > 0 && b.bytes > 0 && (a.start < b.start ? b.start - a.start < a.bytes : a.start - b.start < b.bytes);
}

//--- overlaps_another: <initializer_list>
// `twins` may have the very same pointer as the span numbered `own`.
template <typename Memory, int kCount, typename Test>
static bool overlaps_another(const Memory (&spans)[kCount], int own, std::initializer_list<int> twins, Test test) {
  for (int other = 0; other < kCount; ++other) {
    if (other == own || !test(spans[own], spans[other])) continue;
    bool is_twin = false;
    for (const int twin : twins) is_twin |= twin == other;
    if (!is_twin || spans[own].start != spans[other].start) return true;
  }
  return false;
}

//--- overlaps_itself
// Whether some axis fails to step over all the axes with smaller strides.
template <int kRank>
static bool overlaps_itself(const int64_t (&extents)[kRank], const int64_t (&strides)[kRank]) {
  for (int axis = 0; axis < kRank; ++axis) {
    int64_t reach = 0;
    for (int other = 0; other < kRank; ++other) {
      if (other != axis && strides[other] <= strides[axis]) reach += (extents[other] - 1) * strides[other];
    }
    if (extents[axis] > 1 && strides[axis] <= reach) return true;
  }
  return false;
}

//--- is_aligned
static bool is_aligned(const void *pointer, uintptr_t bytes) { return uintptr_t(pointer) % bytes == 0; }

//--- count_sms
static cudaError_t count_sms(int &count) {
  int device;
  if (const cudaError_t error = cudaGetDevice(&device)) return error;
  return cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device);
}

//--- launch_grid
template <int kCluster = 1, typename... Parameters>
static cudaError_t launch_grid(void (*kernel)(Parameters...), int64_t blocks, int threads, size_t shared_bytes,
                               cudaStream_t stream, const Parameters &...parameters) {
  if (blocks == 0 || blocks > INT32_MAX) return blocks ? cudaErrorInvalidConfiguration : cudaSuccess;
  thread_local cudaFuncAttributes image;
  thread_local int device, image_device = -1;
  cudaError_t error = cudaGetDevice(&device);
  if (!error && device != image_device) error = cudaFuncGetAttributes(&image, kernel);
  image_device = error ? -1 : device;
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization, {}, {}},
                                       {cudaLaunchAttributeClusterDimension, {}, {}}};
  attributes[0].val.programmaticStreamSerializationAllowed = image.ptxVersion >= 90;  // An older one does not wait.
  attributes[1].val.clusterDim = {kCluster, 1, 1};
  const cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), shared_bytes, stream, attributes, 1 + (kCluster > 1)};
  return error ? error : cudaLaunchKernelEx(&config, kernel, parameters...);
}

//--- allow_large_cluster
// Clusters of over 8 blocks are not portable: an H100 takes 16, if asked.
template <typename Kernel>
static cudaError_t allow_large_cluster(Kernel kernel) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
}

//--- allow_shared
// Over 48 KiB needs an allowance. That belongs to the current device, so it is asked for on every launch.
template <typename Kernel>
static cudaError_t allow_shared(Kernel kernel, int bytes) {
  if (bytes <= 48 * 1024) return cudaSuccess;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}
