//--- kImage
// The image that is being compiled. Only sm_90a has Hopper's own instructions, so plain sm_90 counts as 89.
#if !defined(__CUDA_ARCH__)
constexpr int kImage = 0;
#elif __CUDA_ARCH__ == 900 && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
constexpr int kImage = 89;
#else
constexpr int kImage = __CUDA_ARCH__ / 10;
#endif

//--- require
// In an image that never launches it, a kernel only traps.
template <bool kIsNeeded>
__device__ __forceinline__ void require() {
  if constexpr (!kIsNeeded) {
    __trap();
    __builtin_unreachable();
  }
}

//--- find_image: kImage
// Never launched. Its launch bound tells the host which image the driver has loaded, which the device's
// own number does not.
static __global__ __launch_bounds__(kImage >= 120 ? 192 : kImage >= 100 ? 160 : kImage == 90 ? 128
                                    : kImage >= 89 ? 96 : kImage >= 86 ? 64 : 32) void image_marker() {}

static cudaError_t find_image(int &image) {
  constexpr int kMarked[] = {80, 86, 89, 90, 100, 120};
  // Asking once on each thread also binds the context there, which the driver's own functions need.
  thread_local int known_device = -1, known_image;
  int device;
  if (const cudaError_t error = cudaGetDevice(&device)) return error;
  if (device != known_device) {
    cudaFuncAttributes marker;
    if (const cudaError_t error = cudaFuncGetAttributes(&marker, image_marker)) return error;
    if (marker.maxThreadsPerBlock > 192) return cudaErrorNoKernelImageForDevice;
    known_device = device;
    known_image = kMarked[marker.maxThreadsPerBlock / 32 - 1];
  }
  image = known_image;
  return cudaSuccess;
}
