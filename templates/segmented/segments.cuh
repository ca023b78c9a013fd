//--- TermSpan
// The terms of a row, or of a piece of one. There are none if they stop before they start.
template <typename Index>
struct TermSpan {
  Index start, stop;
  __device__ bool is_as_long_as(int terms) const { return stop - start >= terms; }

  // That of the first of each kThreads neighbours. The whole warp calls it.
  template <int kThreads>
  __device__ TermSpan of_first() const {
    if constexpr (kThreads == 1) return *this;
    else return {__shfl_sync(0xffffffff, start, 0, kThreads), __shfl_sync(0xffffffff, stop, 0, kThreads)};
  }
};

//--- Chunks: TermSpan, greater, lesser
// The axis of the terms in chunks, which cut long rows into pieces. If rows do not overlap, a chunk has at most
// two: an even slot is for the long row that has its first term, and the next for one that starts later in it.
template <int kTerms, typename Index>
struct Chunks {
  __device__ static Index pieces(TermSpan<Index> row) { return (row.stop - 1) / kTerms - row.start / kTerms + 1; }

  __device__ static Index slot(TermSpan<Index> row, Index piece) {
    return 2 * (row.start / kTerms + piece) + (piece == 0 && row.start % kTerms != 0);
  }

  // A term that any row with a piece in this slot has.
  __device__ static Index probe(Index slot) { return slot / 2 * kTerms + (slot % 2 ? kTerms - 1 : 0); }

  __device__ static bool has_piece(TermSpan<Index> row, Index slot) {
    const bool has_probe = row.start <= probe(slot) && probe(slot) < row.stop;
    return row.is_as_long_as(kTerms) && has_probe && (slot % 2 == 0 || row.start > probe(slot - 1));
  }

  __device__ static TermSpan<Index> piece(TermSpan<Index> row, Index slot) {
    const Index chunk = slot / 2 * kTerms;
    return {greater(row.start, chunk), chunk + lesser(row.stop - chunk, kTerms)};
  }
};

//--- last_row_from
// The last of some rows that starts at or before a term, if their starts are in order; and otherwise one of them.
template <typename Row, typename Index, typename SpanOf>
__device__ __forceinline__ Row last_row_from(Row rows, Index term, SpanOf span_of) {
  Row found = 0;
  for (; rows > 1; rows -= rows / 2) {
    if (span_of(found + rows / 2).start <= term) found += rows / 2;
  }
  return found;
}

//--- neighbours
// The mask of the kThreads in a warp that this one is among.
template <int kThreads>
__device__ __forceinline__ uint32_t neighbours() {
  return 0xffffffff >> (32 - kThreads) << (threadIdx.x % 32 / kThreads * kThreads);
}

//--- load_before: Bits, ld_global_if, ld_global
// An aligned access, or zeros if it is not wanted. Only the first `room` elements from there on exist.
template <int kBytes, typename T, typename Room>
__device__ __forceinline__ Bits<kBytes> load_before(const T *from, Room room, bool wanted) {
  const bool is_whole = room >= Room(kBytes / sizeof(T));
  Bits<kBytes> bits = ld_global_if<kBytes>(wanted & is_whole, from);
  if (wanted & !is_whole) {  // In whole words, so that the usual way does not wait to take them apart.
    #pragma unroll 1
    for (int at = 0; at < int(room) * int(sizeof(T)); ++at) {
      const uint32_t byte = ld_global<1>(reinterpret_cast<const char *>(from) + at).word[0];
      #pragma unroll
      for (int i = 0; i < sizeof(bits) / 4; ++i) bits.word[i] |= at / 4 == i ? byte << at % 4 * 8 : 0;
    }
  }
  return bits;
}

//--- load_terms: Vector, load_before, <cstring>
// kCount neighbouring terms, of which the first `count` are wanted, and the first `room` exist.
template <typename A, int kCount, typename T, typename Room>
__device__ __forceinline__ void load_terms(Vector<T, 1> *terms, const T *from, int count, Room room) {
  #pragma unroll
  for (int e = 0; e < kCount; e += A::kWidth) {
    const auto bits = load_before<A::kBytes>(from + e, A::kCut ? room - e : A::kWidth, e < count);
    memcpy(&terms[e], &bits, A::kBytes);
  }
}

//--- Straddling: Bits, load_before, neighbours, window, Vector, <cstring>
// A vector that starts anywhere in a dense tensor. Its thread loads the aligned one in which it starts, and the next
// thread, whose own vector follows it, has the rest.
template <typename T>
struct Straddling {
  Bits<16> aligned;
  int shift;  // In bytes.

  // From `column` of a line, of which the first `columns` are wanted.
  __device__ __forceinline__ void load(const T *line, int column, int columns, const T *tensor_end, bool wanted) {
    shift = uintptr_t(line) % sizeof(aligned);
    const T *const from = reinterpret_cast<const T *>(uintptr_t(line) / sizeof(aligned) * sizeof(aligned)) + column;
    wanted &= shift > (column - columns) * int(sizeof(T));
    aligned = load_before<sizeof(aligned)>(from, tensor_end - from, wanted);
  }

  template <int kThreads>
  __device__ __forceinline__ auto joined() const {
    Bits<16> next;
    #pragma unroll
    for (int i = 0; i < 4; ++i) next.word[i] = __shfl_down_sync(neighbours<kThreads>(), aligned.word[i], 1, kThreads);
    const Bits<16> bits = window<sizeof(T)>(aligned, next, shift);
    Vector<T, sizeof(bits) / sizeof(T)> vector;
    memcpy(&vector, &bits, sizeof(bits));
    return vector;
  }
};

//--- collect_warps: WarpResults, Partial
// Once all have posted, gives each thread the result of the kWarps neighbouring warps that it is among.
template <int kWarps, typename Block, typename Reducer, int kCount>
__device__ __forceinline__ void collect_warps(const WarpResults<Block, Reducer, kCount> &posted,
                                              Partial<Reducer, kCount> &partial) {
  const int first = threadIdx.x / 32 / kWarps * kWarps;
  partial = {};
  #pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    #pragma unroll
    for (int e = 0; e < kCount; ++e) partial.take(e, posted.at[posted.index(first + warp, e)]);
  }
}

//--- pass_round: Vector, neighbours, <cstring>, <type_traits>
// Each of kThreads neighbours in a warp has loaded every kThreads-th of some values. Gives them all the next kCount.
template <int kThreads, int kCount, typename T, int kOwn>
__device__ __forceinline__ Vector<T, kCount> pass_round(const Vector<T, 1> (&own)[kOwn], int done) {
  static_assert(kOwn == 1 || kOwn * kThreads == kCount);
  Vector<T, kCount> values;
  #pragma unroll
  for (int u = 0; u < kCount; ++u) {
    values.at[u] = own[u / kThreads].at[0];
    if constexpr (kThreads > 1) {
      std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t> bits = 0;
      memcpy(&bits, &values.at[u], sizeof(T));
      bits = __shfl_sync(neighbours<kThreads>(), bits, done + u, kThreads);
      memcpy(&values.at[u], &bits, sizeof(T));
    }
  }
  return values;
}

//--- store_partial: Partial, Access, Everywhere, lesser, store_vector
template <typename Reducer, int kCount, typename T>
__device__ __forceinline__ void store_partial(T *to, const Partial<Reducer, kCount> &partial) {
  using Widest = Access<T, lesser(kCount, int(16 / sizeof(T)))>;
  store_vector<Widest, kCount>(partial.at, [=](int, int e) { return to + e; }, Everywhere(), 0, 0);
}

//--- take_partial: Partial, Access, Everywhere, lesser, load_vector
template <typename Reducer, int kCount, typename T>
__device__ __forceinline__ void take_partial(Partial<Reducer, kCount> &total, const T *from) {
  using Widest = Access<T, lesser(kCount, int(16 / sizeof(T)))>;
  const auto partial = load_vector<Widest, kCount>([=](int, int e) { return from + e; }, Everywhere(), 0, 0);
  #pragma unroll
  for (int e = 0; e < kCount; ++e) total.take(e, partial.at[e]);
}
