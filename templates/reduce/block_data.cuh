//--- SharedRow: lesser, greater, cp_async_zfill, Vector, read_shifted, Bits, ld_shared, <cstring>
// An operand that all the rows of a block share, such as a gain, in shared memory.
template <typename T, int kMostTerms>
class alignas(16) SharedRow {
 public:
  // The whole block starts to copy it, from an aligned address. Zeros follow it, as far as a shifted read may go.
  template <int kThreads>
  __device__ __forceinline__ void start_copy(const T *from, int terms) {
    #pragma unroll
    for (int first = 0; first < kCapacity; first += kThreads * kWidth) {
      const int term = first + threadIdx.x * kWidth, count = lesser(greater(terms - term, 0), kWidth);
      if (term < kCapacity) cp_async_zfill<16>(address(term), count ? from + term : from, count * sizeof(T));
    }
  }

  // The vector at `term`, or the first if that does not exist. Unless kIsAligned, it may start anywhere.
  template <int kCount, bool kIsAligned>
  __device__ __forceinline__ Vector<T, kCount> read(int term, bool exists) const {
    constexpr int kBytes = lesser(kCount, kWidth) * sizeof(T);
    const uint32_t from = address(exists ? term : 0);
    if constexpr (kIsAligned) {
      Vector<T, kCount> vector;
      #pragma unroll
      for (int e = 0; e < kCount; e += kWidth) {
        const Bits<kBytes> bits = ld_shared<kBytes>(from + e * sizeof(T));
        memcpy(&vector.at[e], &bits, kBytes);
      }
      return vector;
    } else {
      return read_shifted<T, kCount, kBytes>(from);
    }
  }

  // One term, as the first element of a vector.
  template <int kCount>
  __device__ __forceinline__ Vector<T, kCount> read_end(int term, bool exists) const {
    return {{at_[exists ? term : 0]}};
  }

 private:
  static constexpr int kWidth = 16 / sizeof(T), kCapacity = (kMostTerms + 2 * kWidth - 1) / kWidth * kWidth;

  __device__ uint32_t address(int term) const { return uint32_t(__cvta_generic_to_shared(at_)) + term * sizeof(T); }

  T at_[kCapacity];
};
