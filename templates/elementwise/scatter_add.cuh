//--- red_global_add
// Adds to an integer of 32 or 64 bits, wrapping round. A narrower signed term keeps its sign.
template <typename T, typename Term>
__device__ __forceinline__ void red_global_add(T *to, Term term) {
  if constexpr (sizeof(T) == 4) asm volatile("red.global.add.u32 [%0], %1;" ::"l"(to), "r"(uint32_t(term)) : "memory");
  else asm volatile("red.global.add.u64 [%0], %1;" ::"l"(to), "l"(uint64_t(term)) : "memory");
}

//--- SharedBins: shared_array, ld_shared, <cstring>, <type_traits>
// A block's sums. The copies of a bin lie side by side, and a lane takes copy `lane % kCopies`. With 32 copies each
// lane stays in a bank of its own, so a warp's additions never conflict, even if all its values are equal.
template <typename Total, int kBins, int kCopies, int kThreads>
struct SharedBins {
  static constexpr int kSums = 16 / sizeof(Total), kVectors = (kBins * kCopies + kSums - 1) / kSums;
  alignas(16) Total sums[kVectors * kSums];

  __device__ void clear() {
    #pragma unroll
    for (int first = 0; first < kVectors; first += kThreads) {
      const unsigned vector = first + threadIdx.x;
      if (kVectors % kThreads == 0 || vector < kVectors) reinterpret_cast<uint4 *>(sums)[vector] = {};
    }
  }

  __device__ void take(int bin, Total term) {
    using Word = std::conditional_t<sizeof(Total) == 4, unsigned, unsigned long long>;
    const uint32_t first = __cvta_generic_to_shared(&sums[threadIdx.x % kCopies]);
    uint32_t address;  // Left to itself, the compiler takes this multiply-add apart into four instructions.
    asm("mad.lo.u32 %0, %1, %2, %3;" : "=r"(address) : "r"(bin), "n"(int(kCopies * sizeof(Total))), "r"(first));
    atomicAdd(shared_array<Word>(address), Word(term));
  }

  // Calls use(bin, sum) for each bin whose copies do not add up to zero.
  template <typename Use>
  __device__ void for_each(Use use) const {
    constexpr int kWidth = kCopies < kSums ? kCopies : kSums, kReads = kCopies / kWidth;
    constexpr int kBytes = kWidth * sizeof(Total);
    const int first = threadIdx.x * (kReads < 8 ? kReads : 8) / 8 % kReads;  // So that lanes start in different banks.
    #pragma unroll 1
    for (int bin = threadIdx.x; bin < kBins; bin += kThreads) {
      Total total = 0, copies[kWidth];
      #pragma unroll
      for (int read = 0; read < kReads; ++read) {
        const auto bits = ld_shared<kBytes>(__cvta_generic_to_shared(&sums[bin * kCopies + (read ^ first) * kWidth]));
        memcpy(copies, &bits, kBytes);
        for (const Total copy : copies) total += copy;
      }
      if (total) use(bin, std::make_signed_t<Total>(total));
    }
  }
};

//--- RunningSum
// Sums a thread's successive terms for one key, so that a run of equal values costs one atomic addition.
template <typename Key, typename Total>
struct RunningSum {
  Key key = {};
  Total sum = 0;

  template <typename AddTo>
  __device__ void take(Key next, Total term, AddTo add_to) {
    if (next != key) finish(add_to);
    key = next;
    sum += term;
  }

  template <typename AddTo>
  __device__ void finish(AddTo add_to) {
    if (sum) add_to(key, sum);
    sum = 0;
  }
};
