//--- red_global_add
// Adds to an integer of 32 or 64 bits, wrapping round. A narrower signed term keeps its sign.
template <typename T, typename Term>
__device__ __forceinline__ void red_global_add(T *to, Term term) {
  if constexpr (sizeof(T) == 4) asm volatile("red.global.add.u32 [%0], %1;" ::"l"(to), "r"(uint32_t(term)) : "memory");
  else asm volatile("red.global.add.u64 [%0], %1;" ::"l"(to), "l"(uint64_t(term)) : "memory");
}

//--- SharedBins: Sum, add, <type_traits>
// A block's sums. The copies of a bin lie side by side, and a lane takes copy `lane % kCopies`. With 32 copies each lane
// stays in a bank of its own, so a warp's additions never conflict, even if all its values are equal.
template <typename Sum, int kBins, int kCopies, int kThreads>
struct SharedBins {
  static constexpr int kSums = 16 / sizeof(Sum), kVectors = (kBins * kCopies + kSums - 1) / kSums;
  alignas(16) Sum sums[kVectors * kSums];

  __device__ void clear() {
    for (int vector = threadIdx.x; vector < kVectors; vector += kThreads) reinterpret_cast<uint4 *>(sums)[vector] = {};
  }

  __device__ void add(int bin, Sum term) {
    using Word = std::conditional_t<sizeof(Sum) == 4, unsigned, unsigned long long>;
    atomicAdd(reinterpret_cast<Word *>(&sums[bin * kCopies + threadIdx.x % kCopies]), Word(term));
  }

  // Calls take(bin, sum) for each bin whose copies do not add up to zero.
  template <typename Take>
  __device__ void for_each(Take take) const {
    for (int bin = threadIdx.x; bin < kBins; bin += kThreads) {
      Sum total = 0;
      #pragma unroll
      for (int copy = 0; copy < kCopies; ++copy) {
        total += sums[bin * kCopies + (copy ^ threadIdx.x * kCopies / 32 % kCopies)];  // Lanes start in different banks.
      }
      if (total) take(bin, std::make_signed_t<Sum>(total));
    }
  }
};

//--- RunningSum: Place, Sum, add
// Sums a thread's successive terms for one place, so that a run of equal values costs one atomic addition.
template <typename Place, typename Sum>
struct RunningSum {
  Place place = {};
  Sum sum = 0;

  template <typename AddTo>
  __device__ void add(Place next, Sum term, AddTo add_to) {
    if (next != place) finish(add_to);
    place = next;
    sum += term;
  }

  template <typename AddTo>
  __device__ void finish(AddTo add_to) {
    if (sum) add_to(place, sum);
    sum = 0;
  }
};
