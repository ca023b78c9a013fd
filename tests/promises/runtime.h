// Two pretend GPUs for a C program. It is linked with --wrap for each of the CUDA runtime's functions in runtime.c.

#include <stddef.h>

enum { A100, H100, DEVICES };

typedef struct {
  int count, dependent;
  unsigned threads;  // These are the first one's.
  size_t shared_bytes;
  void *stream;  // NULL if they were not all on one stream.
} Launches;

// Both are for the calling thread only.
void use_device(int device);
Launches take_launches(void);
