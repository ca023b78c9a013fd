// Threads call one launcher at once, each changing its device between calls, and report what each call launched.

#define _POSIX_C_SOURCE 200112L

#include <pthread.h>
#include <stdio.h>

#include "launchers.h"
#include "runtime.h"

enum { THREADS = 4, CALLS = 500, N = 4096 };

static pthread_barrier_t start;

static void *call(void *stream) {
  char *const x = (char *)(1L << 32), *const r = (char *)(2L << 32), *const y = (char *)(3L << 32);
  pthread_barrier_wait(&start);
  for (int n = 0; n < CALLS; ++n) {
    const int device = n / (int)(size_t)stream % DEVICES;
    use_device(device);
    const int status = product(x, r, y, N, NULL, stream);
    const Launches made = take_launches();
    printf("%d %d %d %d %u %zu %d\n", device, status, made.count, made.dependent, made.threads, made.shared_bytes,
           made.stream == stream);
  }
  return NULL;
}

int main(void) {
  pthread_t threads[THREADS];
  pthread_barrier_init(&start, NULL, THREADS);
  for (size_t n = 0; n < THREADS; ++n) pthread_create(&threads[n], NULL, call, (void *)(n + 1));
  for (size_t n = 0; n < THREADS; ++n) pthread_join(threads[n], NULL);
  return 0;
}
