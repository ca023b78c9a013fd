//--- TermSpan
// The terms of a row, or of a piece of one. There are none if they stop before they start.
template <typename Index>
struct TermSpan {
  Index start, stop;
  __device__ bool is_as_long_as(int terms) const { return stop - start >= terms; }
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

//--- pass_round: Vector, <cstring>, <type_traits>
// Each of kThreads neighbours in a warp has loaded every kThreads-th of some values. Gives them all the next kCount.
template <int kThreads, int kCount, typename T, int kOwn>
__device__ __forceinline__ Vector<T, kCount> pass_round(const Vector<T, 1> (&own)[kOwn], int done) {
  static_assert(kOwn == 1 || kOwn * kThreads == kCount);
  Vector<T, kCount> values;
  #pragma unroll
  for (int u = 0; u < kCount; ++u) {
    values.at[u] = own[u / kThreads].at[0];
    if constexpr (kThreads > 1) {
      const uint32_t neighbours = 0xffffffff >> (32 - kThreads) << (threadIdx.x % 32 / kThreads * kThreads);
      std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t> bits = 0;
      memcpy(&bits, &values.at[u], sizeof(T));
      bits = __shfl_sync(neighbours, bits, done + u, kThreads);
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
