//--- line_barrier
// A barrier for the kLanes neighbouring threads that share a line of a tile. All of the block's threads come to it.
template <int kLanes>
__device__ __forceinline__ void line_barrier() {
  if constexpr (kLanes <= 32) __syncwarp();
  else __syncthreads();
}

//--- ShiftedLine: ceil_div, cp_async_zfill, greater, lesser, ld_global_if, st_shared, Vector, Bits, packed, st_global, shared_array, shift_down, <cstring>
// Up to kLength neighbouring elements at any address, which kLanes threads move through a copy in shared memory.
// All but the two ends go in aligned chunks of 16 bytes, and nothing outside the line is touched.
template <typename T, int kLength, int kLanes>
class ShiftedLine {
  static constexpr int kSize = sizeof(T), kWidth = 16 / kSize, kChunks = kLength / kWidth;
  static constexpr int kEndElements = ceil_div(kWidth, kLanes);  // A thread's, of a chunk that goes element by element.
  static_assert(kLength % (kWidth * kLanes) == 0, "the threads have as many chunks each");

 public:
  static constexpr int kBytes = 16 * (kChunks + 1);

  // The copy is shifted as the line is in its first chunk. Past `length`, it is zero.
  __device__ __forceinline__ void start_load(uint32_t copy, const T *from, int length) {
    copy_ = copy, shift_ = reinterpret_cast<uintptr_t>(from) % 16;
    const char *const first_chunk = reinterpret_cast<const char *>(reinterpret_cast<uintptr_t>(from) / 16 * 16);
    const int end = shift_ + length * kSize;
    const int own = 16 * (1 + lane()), left = end - own;
    #pragma unroll
    for (int at = 0; at < 16 * kChunks; at += 16 * kLanes) {
      cp_async_zfill<16>(copy + own + at, first_chunk + own + at, greater(lesser(left - at, 16), 0));
    }
    #pragma unroll
    for (int n = 0; n < kEndElements; ++n) {  // cp.async can leave out a chunk's end, but not its start.
      const int at = (n * kLanes + lane()) * kSize;
      head_[n] = ld_global_if<kSize>((at >= shift_) & (at < end) & (at < 16), first_chunk + at);
    }
  }

  // After it, a wait for the copies and a line_barrier, the line may be read.
  __device__ __forceinline__ void finish_load() const {
    #pragma unroll
    for (int n = 0; n < kEndElements; ++n) {
      const int at = (n * kLanes + lane()) * kSize;
      if (at < 16) st_shared(copy_ + at, head_[n]);
    }
  }

  template <int kCount>
  __device__ __forceinline__ Vector<T, kCount> read(int along) const {
    return read_past<kCount>(along, shift_);
  }

  // Results are not shifted until they are read back, which may take in a little past the last.
  __device__ __forceinline__ void start_store(uint32_t copy) {
    copy_ = copy;
    if (lane() == 0) st_shared(copy + 16 * kChunks, Bits<16>());
  }

  template <int kCount>
  __device__ __forceinline__ void write(const T *vector, int along) const {
    #pragma unroll
    for (int e = 0; e < kCount; e += kWidth) st_shared(copy_ + (along + e) * kSize, packed<kWidth>(&vector[e]));
  }

  // After a line_barrier.
  __device__ __forceinline__ void store(T *to, int length) const {
    const int head = -uint32_t(uintptr_t(to)) % 16 / kSize;  // The elements before the first boundary.
    const int own = lane() * kWidth, left = length - head - own;
    T *const first = to + (head + own);
    #pragma unroll
    for (int along = 0; along < kLength; along += kLanes * kWidth) {
      const auto chunk = read_past<kWidth>(own + along, head * kSize);
      if (along + kWidth <= left) st_global(first + along, packed<kWidth>(chunk.at));
    }
    const int tail = head + (greater(length - head, 0) & -kWidth);
    #pragma unroll
    for (int n = 0; n < kEndElements; ++n) {
      const int e = n * kLanes + lane();
      if (e < lesser(head, length)) to[e] = shared_array<T>(copy_)[e];
      if (tail + e < length) to[tail + e] = shared_array<T>(copy_)[tail + e];
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % kLanes; }

  // The vector that starts `shift` bytes into the chunk at `along`. Reads of 16 bytes would take twice the shifts.
  template <int kCount>
  __device__ __forceinline__ Vector<T, kCount> read_past(int along, int shift) const {
    constexpr int kPairs = kCount * kSize / 8 + 1;
    const uint2 *const from = shared_array<uint2>(copy_ + (shift & 8) + along * kSize);
    uint32_t words[2 * kPairs];
    #pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const uint2 pair = from[i];
      words[2 * i] = pair.x, words[2 * i + 1] = pair.y;
    }
    const uint32_t word_or_next = 0x3210 + 0x1111 * (shift & 4);  // The compiler would branch round a run of selects.
    #pragma unroll
    for (int i = 0; i < 2 * kPairs - 1; ++i) words[i] = __byte_perm(words[i], words[i + 1], word_or_next);
    shift_down<kSize, 4, /*kSpare=*/2>(words, shift);
    Vector<T, kCount> vector;
    memcpy(&vector, words, sizeof(vector));
    return vector;
  }

  uint32_t copy_;
  int shift_;
  Bits<kSize> head_[kEndElements];
};

//--- SharedLine: Vector, st_shared, packed, ld_shared, <cstring>
// An operand that all of a block's rows have, in vectors of kCount elements.
template <typename T, int kLength, int kCount>
struct alignas(16) SharedLine {
  T elements[kLength];

  // The whole block fills it from load(along). A barrier must follow.
  template <int kThreads, typename Load>
  __device__ __forceinline__ void fill(Load load) {
    #pragma unroll 2
    for (int along = threadIdx.x * kCount; along < kLength; along += kThreads * kCount) {
      st_shared(address(along), packed<kCount>(load(along).at));
    }
  }

  __device__ __forceinline__ Vector<T, kCount> read(int along) const {
    Vector<T, kCount> vector;
    const auto bits = ld_shared<sizeof(vector)>(address(along));
    memcpy(&vector, &bits, sizeof(vector));
    return vector;
  }

 private:
  __device__ uint32_t address(int along) const {
    return uint32_t(__cvta_generic_to_shared(elements)) + along * sizeof(T);
  }
};
