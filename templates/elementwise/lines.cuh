//--- Stretch: lesser, greater
// What a tensor has of one line of a block's tile: columns `from` up to `to`. Column 0 would be at `start`.
template <typename T>
struct Stretch {
  T *start;
  int from, to;

  __device__ __forceinline__ Stretch only_if(bool exists) const { return {start, from, exists ? to : from}; }
  __device__ __forceinline__ Stretch not_before(int64_t column) const { return {start, nearest(column), to}; }
  __device__ __forceinline__ Stretch not_after(int64_t column) const { return {start, from, nearest(column + 1)}; }

  // With columns counted from this one, so that a thread's differ by constants.
  __device__ __forceinline__ Stretch seen_from(int column) const {
    Stretch seen = {start + column, from - column, to - column};
    asm("" : "+l"(seen.start), "+r"(seen.from), "+r"(seen.to));  // Or the compiler works them out anew for each access.
    return seen;
  }

  __device__ __forceinline__ bool has(int column, int count = 1) const {
    return unsigned(column - from) < unsigned(count > 1 ? greater(to - from - count + 1, 0) : to - from);
  }

  // The elements by which a column is past a boundary of kCount.
  template <int kCount>
  __device__ __forceinline__ int lead(int column = 0) const {
    return (unsigned(uintptr_t(start)) / unsigned(sizeof(T)) + column) % kCount;
  }

  // For `load_vector` and `store_vector`.
  __device__ __forceinline__ auto at() const { return [*this](int, int column) { return start + column; }; }
  __device__ __forceinline__ auto inside() const { return [*this](int, int column) { return has(column); }; }

 private:
  __device__ __forceinline__ int nearest(int64_t column) const { return lesser(greater(column, from), to); }
};

//--- LineVectors: Stretch, Bits, ld_global_if, greater, packed, load_vector, Access, where, Vector, lesser, shift_down, <cstring>
// A thread's kCount vectors of a stretch that kAcross neighbouring lanes share. With kShifted the vectors may start
// anywhere: each lane loads the aligned accesses that start just before, and gets the rest from the next lane.
// Nothing outside the stretch is read.
template <typename A, int kVecSize, int kCount, int kAcross, bool kShifted = false>
class LineVectors {
  using T = typename A::Element;
  static constexpr int kAccesses = kVecSize / A::kWidth;  // Of a vector.

 public:
  // Starts the accesses that lie wholly in the stretch. The first vector is at its column 0.
  __device__ __forceinline__ explicit LineVectors(Stretch<const T> stretch)
      : lead_(kShifted ? stretch.template lead<A::kWidth>() : 0), stretch_(stretch.seen_from(-lead_)) {
    for_each_access([&](Bits<A::kBytes> &bits, int column) {
      bits = ld_global_if<A::kBytes>(stretch_.has(column, A::kWidth), stretch_.start + column);
    });
  }

  // Those that the stretch's ends cut go an element at a time. That waits for memory, so start all other loads first.
  // Mostly the two belong to different lanes, and the loop runs once.
  __device__ __forceinline__ void load_ends() {
    const int head = cut_by(stretch_.from), tail = cut_by(stretch_.to);
    #pragma unroll 1
    for (int cut = greater(head, tail); cut >= 0; cut = cut > head ? head : -1) {
      const auto own = stretch_.seen_from(cut);
      const auto part = packed<A::kWidth>(load_vector<Access<T, 1>, A::kWidth>(own.at(), own.inside(), 0, 0).at);
      for_each_access([&](Bits<A::kBytes> &bits, int column) { bits = where(column == cut, part, bits); });
    }
  }

  // With kShifted, the whole warp must call it; and the last lane's last vector lacks its end.
  __device__ __forceinline__ Vector<T, kVecSize> vector(int u) const {
    constexpr int kOwn = sizeof(bits_[u]) / 4, kNext = A::kBytes / 4;  // Words.
    uint32_t words[kOwn + kNext];
    memcpy(words, bits_[u], sizeof(bits_[u]));
    if constexpr (kShifted) {
      const int lane = threadIdx.x % kAcross;
      #pragma unroll
      for (int i = 0; i < kNext; ++i) {  // What follows the last lane's vector is the first lane's next.
        const uint32_t given = lane == 0 ? bits_[lesser(u + 1, kCount - 1)][0].word[i] : words[i];
        words[kOwn + i] = __shfl_sync(0xffffffff, given, lane + 1, kAcross);
      }
      shift_down<sizeof(T), A::kBytes, kNext>(words, lead_ * sizeof(T));
    }
    Vector<T, kVecSize> vector;
    memcpy(&vector, words, sizeof(vector));
    return vector;
  }

 private:
  // The column of this thread's access in which an end falls, or -1.
  __device__ static __forceinline__ int cut_by(int end) {
    const bool is_own = (end > 0) & (unsigned(end) % (kAcross * kVecSize) < kVecSize);
    return is_own & (end % A::kWidth != 0) ? end & -A::kWidth : -1;
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_access(Visit visit) {
    #pragma unroll
    for (int n = 0; n < kCount * kAccesses; ++n) {
      visit(bits_[n / kAccesses][n % kAccesses], n / kAccesses * kAcross * kVecSize + n % kAccesses * A::kWidth);
    }
  }

  const int lead_;
  const Stretch<const T> stretch_;
  Bits<A::kBytes> bits_[kCount][kAccesses];
};

//--- store_in_stretch: Stretch, store_vector, Access, Everywhere
template <typename A, int kCount, typename T>
__device__ __forceinline__ void store_in_stretch(const T *vector, Stretch<T> stretch, int column) {
  if (stretch.has(column, kCount)) {
    store_vector<Access<T, A::kWidth>, kCount>(vector, stretch.at(), Everywhere(), 0, column);
  } else if constexpr (A::kCut) {
    store_vector<Access<T, 1>, kCount>(vector, stretch.at(), stretch.inside(), 0, column);
  }
}

//--- SharedColumns: lesser, Vector, load_vector, st_shared, packed, read_shifted, gather_vector, shared_array
// A block's copy of an operand that all its lines have in common. With kShifted, a vector that is read may start at any
// column after -kVecSize, and so the copy has a margin of one vector at each end.
template <typename T, int kColumns, int kVecSize, bool kShifted>
struct alignas(16) SharedColumns {
  static constexpr int kVectors = kColumns / kVecSize + 2 * kShifted, kUnit = lesser(kVecSize * sizeof(T), 16);
  Vector<T, kVecSize> vectors[kVectors];

  template <typename A, int kThreads, typename At, typename Inside>
  __device__ __forceinline__ void load(At at, Inside inside) {
    #pragma unroll 1
    for (int number = threadIdx.x; number < kVectors; number += kThreads) {
      const int column = (number - kShifted) * kVecSize;
      const auto vector = load_vector<A, kVecSize>(at, inside, 0, column);
      #pragma unroll
      for (int e = 0; e < kVecSize; e += kUnit / sizeof(T)) {
        st_shared(address(column + e), packed<kUnit / sizeof(T)>(&vector.at[e]));
      }
    }
  }

  __device__ __forceinline__ Vector<T, kVecSize> vector(int column) const {
    if constexpr (kShifted) return read_shifted<T, kVecSize, kUnit>(address(column));
    else return gather_vector<kVecSize, kUnit / sizeof(T)>([&](int e) { return shared_array<T>(address(column + e)); });
  }

 private:
  __device__ __forceinline__ uint32_t address(int column) const {
    return uint32_t(__cvta_generic_to_shared(vectors[kShifted].at)) + column * int(sizeof(T));
  }
};
