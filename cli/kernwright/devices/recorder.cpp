// Stands in for the CUDA runtime. Linked into a compiled module, it hands launches and tensor maps to Python.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>
#include <map>

struct Kernel {
  const char *name;
  int shared_allowance;  // -1 until the host code sets it.
  int most_threads;
  int allows_large_clusters;
};

// A launch, as `_Request` in recording.py reads it.
struct Request {
  Kernel kernel;
  dim3 grid, block, cluster;  // The cluster is zeros unless an attribute sets it.
  size_t shared_bytes;
  cudaStream_t stream;
  int is_dependent;
};

namespace {

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// Kernels register from static constructors, so this is built on first use.
std::map<const void *, Kernel> &kernels() {
  static std::map<const void *, Kernel> registered;
  return registered;
}

thread_local Configuration pending;
thread_local cudaError_t last_error;

// Fails on an attribute that is not modelled.
bool read_request(const cudaLaunchConfig_t &config, const void *function, Request &request) {
  request = {kernels().at(function), config.gridDim, config.blockDim, dim3(0, 0, 0), config.dynamicSmemBytes,
             config.stream, 0};
  for (unsigned n = 0; n < config.numAttrs; ++n) {
    const cudaLaunchAttributeValue &value = config.attrs[n].val;
    if (config.attrs[n].id == cudaLaunchAttributeClusterDimension) {
      request.cluster = dim3(value.clusterDim.x, value.clusterDim.y, value.clusterDim.z);
    } else if (config.attrs[n].id == cudaLaunchAttributeProgrammaticStreamSerialization) {
      request.is_dependent = value.programmaticStreamSerializationAllowed;
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace

extern "C" {

int (*kernwright_on_launch)(const Request *request, void **parameters);
int (*kernwright_on_occupancy)(const Request *request, int *clusters);
// The corners are null for a tiled map. For im2col, the box is its channels and its pixels.
CUresult (*kernwright_on_encode)(CUtensorMap *map, int type, cuuint32_t rank, void *address, const cuuint64_t *extents,
                                 const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *steps,
                                 int interleave, int swizzle, int promotion, int fill, const int *lower,
                                 const int *upper);
int kernwright_most_shared_bytes, kernwright_sms, kernwright_architecture;

void kernwright_describe(const char *name, int most_threads) {
  for (auto &each : kernels()) {
    if (std::strcmp(each.second.name, name) == 0) each.second.most_threads = most_threads;
  }
}

cudaError_t cudaGetDevice(int *device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
  if (device != 0) return last_error = cudaErrorInvalidDevice;
  if (attribute != cudaDevAttrMultiProcessorCount) return last_error = cudaErrorNotSupported;
  *value = kernwright_sms;
  return cudaSuccess;
}

// Only the launch bound and the image's virtual architecture are known.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *function) {
  *attributes = {};
  attributes->maxThreadsPerBlock = kernels().at(function).most_threads;
  attributes->ptxVersion = kernwright_architecture;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function, void **parameters) {
  Request request;
  if (!read_request(*config, function, request)) return last_error = cudaErrorNotSupported;
  return last_error = cudaError_t(kernwright_on_launch(&request, parameters));
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **parameters, size_t shared_bytes,
                             cudaStream_t stream) {
  const cudaLaunchConfig_t config = {grid, block, shared_bytes, stream, nullptr, 0};
  return cudaLaunchKernelExC(&config, function, parameters);
}

cudaError_t cudaOccupancyMaxActiveClusters(int *clusters, const void *function, const cudaLaunchConfig_t *config) {
  Request request;
  if (!read_request(*config, function, request)) return last_error = cudaErrorNotSupported;
  const int status = kernwright_on_occupancy(&request, clusters);
  return status ? last_error = cudaError_t(status) : cudaSuccess;
}

// Host code may keep these addresses, so they are not Python's own.
static CUresult encode_tiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                             const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *box,
                             const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                             CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return kernwright_on_encode(map, type, rank, address, extents, strides, box, steps, interleave, swizzle, promotion,
                              fill, nullptr, nullptr);
}

static CUresult encode_im2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                              const cuuint64_t *extents, const cuuint64_t *strides, const int *lower, const int *upper,
                              cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                              CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                              CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  const cuuint32_t box[] = {channels, pixels};
  return kernwright_on_encode(map, type, rank, address, extents, strides, box, steps, interleave, swizzle, promotion,
                              fill, lower, upper);
}

// The driver's functions that are known, if they have the types that cuda.h declares.
static void *driver_function(const char *symbol) {
  const decltype(&cuTensorMapEncodeTiled) tiled = encode_tiled;
  const decltype(&cuTensorMapEncodeIm2col) im2col = encode_im2col;
  if (std::strcmp(symbol, "cuTensorMapEncodeTiled") == 0) return reinterpret_cast<void *>(tiled);
  if (std::strcmp(symbol, "cuTensorMapEncodeIm2col") == 0) return reinterpret_cast<void *>(im2col);
  return nullptr;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned version, unsigned long long,
                                             cudaDriverEntryPointQueryResult *result) {
  void *const found = driver_function(symbol);
  const auto status = !found            ? cudaDriverEntryPointSymbolNotFound
                      : version < 12000 ? cudaDriverEntryPointVersionNotSufficent
                                        : cudaDriverEntryPointSuccess;
  *function = status == cudaDriverEntryPointSuccess ? found : nullptr;
  if (result) *result = status;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult *result) {
  return cudaGetDriverEntryPointByVersion(symbol, function, CUDART_VERSION, flags, result);
}

cudaError_t cudaFuncSetAttribute(const void *function, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) {
    kernels().at(function).allows_large_clusters = value;
    return cudaSuccess;
  }
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return last_error = cudaErrorNotSupported;
  if (value < 0 || value > kernwright_most_shared_bytes) return last_error = cudaErrorInvalidValue;
  kernels().at(function).shared_allowance = value;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

// What nvcc's own stubs call.

void **__cudaRegisterFatBinary(void *) {
  static void *handle;
  return &handle;
}

void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
void __cudaRegisterVar(void **, char *, char *, const char *, int, size_t, int, int) {}
char __cudaInitModule(void **) { return 1; }

void __cudaRegisterFunction(void **, const char *function, char *, const char *name, int, uint3 *, uint3 *, dim3 *,
                            dim3 *, int *) {
  kernels()[function] = {name, -1, 0, 0};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  pending = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void *stream) {
  *grid = pending.grid;
  *block = pending.block;
  *shared_bytes = pending.shared_bytes;
  *static_cast<cudaStream_t *>(stream) = pending.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **parameters, size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, parameters, shared_bytes, stream);
}

}  // extern "C"
