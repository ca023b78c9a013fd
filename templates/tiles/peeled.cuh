//--- PeeledRow: lesser
// A row that starts anywhere. Its kThreads threads take its body in aligned vectors, kVectors each, in their first
// slots. In each later slot, a thread takes one of the few terms before and after the body.
template <int kVecSize, int kVectors, int kThreads>
class PeeledRow {
 public:
  // `start` is the offset of the row's first term from an aligned address.
  __device__ __forceinline__ PeeledRow(uint64_t start, int terms)
      : terms_(terms), head_(lesser(int(-start % kVecSize), terms)), body_((terms - head_) & -kVecSize) {}

  __device__ static constexpr bool is_end(int slot) { return slot >= kVectors; }
  __device__ static constexpr bool has_element(int slot, int e) { return !is_end(slot) || e == 0; }
  __device__ int head() const { return head_; }

  // That of a thread's vector in the body.
  __device__ static constexpr int place(int slot, int rank) { return (slot * kThreads + rank) * kVecSize; }

  // The first term in a thread's slot. That of an empty slot is past the end of the row.
  __device__ __forceinline__ int term(int slot, int rank) const {
    if (is_end(slot)) {
      const int number = (slot - kVectors) * kThreads + rank;
      return number < head_ ? number : number + body_;
    }
    const bool is_sure = place(slot + 1, 0) + kVecSize - 1 <= terms_;  // Whatever the head is.
    return is_sure || place(slot, rank) < body_ ? head_ + place(slot, rank) : terms_;
  }

 private:
  int terms_, head_, body_;
};

//--- load_end: Vector, load_vector, Access
// A term at an end of a peeled row, as the first element of a vector.
template <typename T, int kCount, typename At, typename Inside>
__device__ __forceinline__ Vector<T, kCount> load_end(At at, Inside inside, int row, int term) {
  return {{load_vector<Access<T, 1>, 1>(at, inside, row, term).at[0]}};
}

//--- store_shuffled: shift_down, Bits, st_global_if, <cstring>
// Like store_vector, at any address. Neighbouring lanes have neighbouring vectors, and each completes its last aligned
// access from the next one's. What is left at the two ends of such a run goes by element. The whole warp calls it.
// All the vectors of a row are misaligned as `alike` is.
template <typename A, int kCount, typename T>
__device__ __forceinline__ void store_shuffled(const T *vector, T *to, const T *alike, bool exists, bool has_previous,
                                               bool has_next) {
  constexpr int kWords = kCount * sizeof(T) / 4, kAccessWords = A::kBytes / 4;
  const int head = -uint32_t(uintptr_t(alike)) % A::kBytes / sizeof(T);  // The elements before the first boundary.
  uint32_t words[kWords + kAccessWords];
  memcpy(words, vector, kCount * sizeof(T));
  #pragma unroll
  for (int i = 0; i < kAccessWords; ++i) words[kWords + i] = __shfl_down_sync(0xffffffff, words[i], 1);
  shift_down<sizeof(T), A::kBytes, kAccessWords>(words, head * sizeof(T));

  const bool is_complete = has_next || head == 0;
  #pragma unroll
  for (int e = 0; e < kCount; e += A::kWidth) {
    Bits<A::kBytes> bits;
    memcpy(&bits, &words[e / A::kWidth * kAccessWords], A::kBytes);
    st_global_if(exists && (is_complete || e + A::kWidth < kCount), to + head + e, bits);
  }
  const unsigned first = has_previous ? 0 : ~(~0u << head), last = is_complete ? 0 : ~0u << (kCount - A::kWidth + head);
  const unsigned left = exists ? first | last : 0;  // A bit for each element.
  #pragma unroll
  for (int e = 0; e < kCount; ++e) {
    if (left & 1 << e) to[e] = vector[e];
  }
}
