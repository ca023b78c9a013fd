#include "runtime.h"

#include <cuda_runtime_api.h>
#include <pthread.h>

static const struct {
  int sms, marker_threads, shared_bytes, architecture;
} chips[DEVICES] = {{108, 32, 163 * 1024, 80}, {132, 128, 227 * 1024, 90}};

static __thread int current;
static __thread Launches launches;

// As in CUDA, what a kernel may use of shared memory is set for one device at a time.
static struct {
  const void *kernel;
  int bytes[DEVICES];
} allowances[256];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int allowance(const void *kernel, int raised_to) {
  int n = 0, bytes;
  pthread_mutex_lock(&lock);
  while (allowances[n].kernel && allowances[n].kernel != kernel) ++n;
  allowances[n].kernel = kernel;
  if (raised_to) allowances[n].bytes[current] = raised_to;
  bytes = allowances[n].bytes[current];
  pthread_mutex_unlock(&lock);
  return bytes ? bytes : 48 * 1024;
}

void use_device(int device) { current = device; }

Launches take_launches(void) {
  const Launches taken = launches, none = {0, 0, 0, 0, NULL};
  launches = none;
  return taken;
}

cudaError_t __wrap_cudaGetDevice(int *device) {
  *device = current;
  return cudaSuccess;
}

cudaError_t __wrap_cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
  *value = chips[device].sms;
  return attribute == cudaDevAttrMultiProcessorCount && device == current ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t __wrap_cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
  (void)kernel;
  attributes->maxThreadsPerBlock = chips[current].marker_threads;
  attributes->ptxVersion = chips[current].architecture;
  return cudaSuccess;
}

cudaError_t __wrap_cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaErrorNotSupported;
  if (value > chips[current].shared_bytes) return cudaErrorLaunchOutOfResources;
  allowance(kernel, value);
  return cudaSuccess;
}

cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **parameters) {
  (void)parameters;
  if (config->gridDim.x == 0 || config->gridDim.x > 0x7fffffff) return cudaErrorInvalidConfiguration;
  if (config->dynamicSmemBytes > (size_t)allowance(kernel, 0)) return cudaErrorLaunchOutOfResources;
  for (unsigned n = 0; n < config->numAttrs; ++n) {
    if (config->attrs[n].id == cudaLaunchAttributeClusterDimension && current != H100) return cudaErrorNotSupported;
    if (config->attrs[n].id != cudaLaunchAttributeProgrammaticStreamSerialization) continue;
    launches.dependent += config->attrs[n].val.programmaticStreamSerializationAllowed;
  }
  if (launches.count++ == 0) {
    launches.threads = config->blockDim.x;
    launches.shared_bytes = config->dynamicSmemBytes;
    launches.stream = config->stream;
  }
  if (launches.stream != config->stream) launches.stream = NULL;
  return cudaSuccess;
}

static int encode_tensor_map(void) { return current != H100; }

cudaError_t __wrap_cudaGetDriverEntryPoint(const char *name, int (**function)(void)) {
  (void)name;
  *function = encode_tensor_map;
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDriverEntryPointByVersion(const char *name, int (**function)(void)) {
  return __wrap_cudaGetDriverEntryPoint(name, function);
}
