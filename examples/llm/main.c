// Runs a language model from token ids to token ids, and prints each new one on a line.
//   llm WEIGHTS COUNT TEMPERATURE SEED ID...

#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"
#include "sizes.h"

#if MODEL_INT4
#define LAYER layer_int4
#define LAYER_WORKSPACE_BYTES layer_int4_workspace_bytes
#define WEIGHTS(w) w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13], w[14]
#else
#define LAYER layer
#define LAYER_WORKSPACE_BYTES layer_workspace_bytes
#define WEIGHTS(w) w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]
#endif
enum { kPage = 16, kArrays = MODEL_INT4 ? 15 : 8 };  // A layer has its gains, and seven matrices.

// All on the device.
static void *table, *frequency, *gain, *head, *weights[MODEL_LAYERS][kArrays];
static void *keys[MODEL_LAYERS], *values[MODEL_LAYERS], *pages, *start, *x, *turn, *logits, *workspace;
static int32_t *ids;

static void fail(const char *message) {
  fprintf(stderr, "llm: %s\n", message);
  exit(1);
}

static void require(int status) {
  if (status != 0) fail(cudaGetErrorString((cudaError_t)status));
}

static void *on_gpu(const void *data, size_t bytes) {
  void *memory;
  require(cudaMalloc(&memory, bytes));
  if (data) require(cudaMemcpy(memory, data, bytes, cudaMemcpyHostToDevice));
  return memory;
}

static void *next_array(FILE *file) {
  uint64_t bytes;
  void *data = fread(&bytes, sizeof bytes, 1, file) ? malloc(bytes) : NULL;
  if (!data || !fread(data, bytes, 1, file)) fail("the weights are cut short");
  void *copy = on_gpu(data, bytes);
  free(data);
  return copy;
}

static void load(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) fail("cannot open the weights");
  table = next_array(file), frequency = next_array(file), gain = next_array(file), head = next_array(file);
  for (int i = 0; i < MODEL_LAYERS * kArrays; ++i) weights[i / kArrays][i % kArrays] = next_array(file);
  fclose(file);
}

// Takes the T tokens from `start` on, appends the next one to `ids`, and moves `start` to it.
static void forward(int64_t T, int64_t L, float temperature, int32_t seed, cudaStream_t stream) {
  require(embed(ids, start, table, frequency, x, turn, T, L, workspace, stream));
  for (int i = 0; i < MODEL_LAYERS; ++i) {
    require(LAYER(x, keys[i], values[i], pages, start, turn, MODEL_EPSILON, WEIGHTS(weights[i]), T, L, workspace, stream));
  }
  require(sample(ids, start, x, MODEL_EPSILON, gain, head, temperature, seed, logits, T, L, workspace, stream));
}

static size_t greater(size_t a, size_t b) { return a > b ? a : b; }

static size_t workspace_bytes(int64_t T, int64_t L) {
  return greater(greater(embed_workspace_bytes(T, L), LAYER_WORKSPACE_BYTES(T, L)), sample_workspace_bytes(T, L));
}

static int is_stop(int32_t id) {
  static const int32_t stops[] = {MODEL_STOP_IDS};
  for (size_t i = 0; i < sizeof stops / sizeof *stops; ++i) {
    if (id == stops[i]) return 1;
  }
  return 0;
}

int main(int argc, char **argv) {
  if (argc < 6 || atoi(argv[2]) < 1) fail("give WEIGHTS COUNT TEMPERATURE SEED ID...");
  const int T = argc - 5, count = atoi(argv[2]), seed = atoi(argv[4]), L = (T + count + kPage - 1) / kPage;
  const float temperature = (float)atof(argv[3]);
  load(argv[1]);

  int32_t *const host = calloc(kPage * L, sizeof *host);
  start = on_gpu(host, sizeof *host);
  for (int page = 0; page < L; ++page) host[page] = page;  // With several texts, an allocator would hand these out.
  pages = on_gpu(host, L * sizeof *host);
  for (int t = 0; t < T; ++t) host[t] = atoi(argv[5 + t]);
  ids = on_gpu(host, kPage * L * sizeof *host);
  free(host);
  const size_t cache_bytes = (size_t)L * MODEL_G * kPage * MODEL_E * sizeof(uint16_t);
  for (int i = 0; i < MODEL_LAYERS; ++i) keys[i] = on_gpu(NULL, cache_bytes), values[i] = on_gpu(NULL, cache_bytes);
  x = on_gpu(NULL, sizeof(float) * T * MODEL_D), turn = on_gpu(NULL, sizeof(float) * T * MODEL_E);
  logits = on_gpu(NULL, sizeof(float) * MODEL_V);
  workspace = on_gpu(NULL, greater(workspace_bytes(T, L), workspace_bytes(1, L)));

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t step;
  require(cudaStreamCreate(&stream));
  forward(T, L, temperature, seed, stream);
  require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  forward(1, L, temperature, seed, stream);
  require(cudaStreamEndCapture(stream, &graph));
  require(cudaGraphInstantiate(&step, graph, 0));

  for (int done = 1;; ++done) {
    int32_t id;
    require(cudaMemcpyAsync(&id, &ids[T + done - 1], sizeof id, cudaMemcpyDeviceToHost, stream));
    require(cudaStreamSynchronize(stream));
    printf("%d\n", id);
    fflush(stdout);
    if (done == count || is_stop(id)) return 0;
    require(cudaGraphLaunch(step, stream));
  }
}
