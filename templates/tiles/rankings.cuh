//--- Candidate: order_key, with_place, where
// A term's key and its place. One beats another if its key is larger, or is equal and comes first; so none tie.
template <typename Key>
struct alignas(2 * sizeof(Key)) Candidate {
  uint32_t later;  // The complement of its place.
  Key key;

  // What all others beat. Its place is -1.
  __device__ static Candidate none() { return {0, Key(sizeof(Key) == 4 ? INT32_MIN : INT64_MIN)}; }

  // A place of -1 stands for a term that does not exist.
  template <typename T>
  __device__ static Candidate of(T term, int place) {
    return {~uint32_t(place), where(place < 0, none().key, Key(order_key(term)))};
  }

  __device__ int place() const { return ~later; }

  __device__ bool beats(Candidate other) const {
    if constexpr (sizeof(Key) == 4) return with_place(key, place()) > with_place(other.key, other.place());
    else return (key > other.key) | ((key == other.key) & (later > other.later));
  }

  __device__ static Candidate choose(bool first, Candidate a, Candidate b) {
    return {where(first, a.later, b.later), where(first, a.key, b.key)};
  }
};

//--- redux_max: <type_traits>
// The largest of a whole warp's words. __reduce_max_sync would not compile in a build that also lists sm_75.
template <typename T>
__device__ __forceinline__ T redux_max(T own) {
  T largest;
  if constexpr (std::is_signed_v<T>) asm volatile("redux.sync.max.s32 %0, %1, 0xffffffff;" : "=r"(largest) : "r"(own));
  else asm volatile("redux.sync.max.u32 %0, %1, 0xffffffff;" : "=r"(largest) : "r"(own));
  return largest;
}

//--- best_of_warp: Candidate, redux_max, where
// It goes a word at a time, among the lanes that are still level.
template <typename Key>
__device__ __forceinline__ Candidate<Key> best_of_warp(Candidate<Key> own) {
  Key key;
  if constexpr (sizeof(Key) == 4) {
    key = redux_max(own.key);
  } else {
    const int high = redux_max(int(own.key >> 32));
    key = uint64_t(high) << 32 | redux_max(where(own.key >> 32 == high, uint32_t(own.key), 0u));
  }
  return {redux_max(where(own.key == key, own.later, 0u)), key};
}

//--- pick_in_warp: Candidate, best_of_warp, lesser
// Calls take(rank, candidate) in every lane, for the best kRanks that a warp has.
template <int kRanks, typename Key, int kCount, typename Take>
__device__ __forceinline__ void pick_in_warp(Candidate<Key> (&own)[kCount], Take take) {
  using Own = Candidate<Key>;
  constexpr int kQueued = lesser(kRanks, kCount);  // A lane puts so many of its best in order.
  #pragma unroll
  for (int done = 0; done < kQueued; ++done) {
    #pragma unroll
    for (int i = kCount - 1; i > done; --i) {
      const Own a = own[i - 1], b = own[i];
      own[i - 1] = Own::choose(b.beats(a), b, a), own[i] = Own::choose(b.beats(a), a, b);
    }
  }
  #pragma unroll 8
  for (int rank = 0; rank < kRanks; ++rank) {
    const Own best = best_of_warp(own[0]);
    const bool was_own = best.later == own[0].later;
    take(rank, best);
    #pragma unroll
    for (int i = 0; i < kQueued; ++i) own[i] = Own::choose(was_own, i + 1 < kQueued ? own[i + 1] : Own::none(), own[i]);
  }
}

//--- WarpRanking: Candidate, pick_in_warp
// The places of a row's best kRanks terms, in shared memory. One warp holds all the terms.
template <typename Key, int kRanks>
struct WarpRanking {
  int places[kRanks];

  __device__ int place(int rank) const { return places[rank]; }

  template <typename T, int kCount>
  __device__ __forceinline__ void take(const T (&terms)[kCount], const int (&own_places)[kCount]) {
    Candidate<Key> own[kCount];
    #pragma unroll
    for (int i = 0; i < kCount; ++i) own[i] = Candidate<Key>::of(terms[i], own_places[i]);
    pick_in_warp<kRanks>(own, [&](int rank, Candidate<Key> best) {
      if (threadIdx.x % 32 == 0) places[rank] = best.place();
    });
    __syncwarp();  // Every lane may read the places.
  }
};

//--- BlockRanking: Candidate, pick_in_warp, ceil_div, greater, order_key, where, <type_traits>
// The best kRanks terms of a row, in shared memory. A block takes the row in tiles, of kCount terms for each thread.
// Only those that beat the threshold join the list, in any order; and when it has over kKeeps, it is sorted and cut.
// A tile can at most fill it, so no data take more than one sort for each tile.
template <typename Key, int kRanks, int kThreads, int kCount, int kKeeps>
struct BlockRanking {
  Candidate<Key> list[kKeeps + kThreads * kCount];
  int length;

  __device__ int place(int rank) const { return list[rank].place(); }

  // Gives the first threshold, from the first tile: each warp has its share of kRanks terms that beat it.
  template <typename T>
  __device__ __forceinline__ Candidate<Key> start(const T (&terms)[kCount], const int (&places)[kCount]) {
    using Own = Candidate<Key>;
    constexpr int kWarps = kThreads / 32, kShare = ceil_div(kRanks, kWarps);
    constexpr int kGroups = ceil_div(2 * kShare, 32);  // Of a lane's terms, only the best of each group is tried.
    Own threshold = Own::none();
    if (threadIdx.x == 0) length = 0;
    if constexpr (2 * kGroups <= kCount) {
      Own own[kGroups];
      #pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const Own next = Own::of(terms[i], places[i]);
        own[i % kGroups] = i < kGroups ? next : Own::choose(next.beats(own[i % kGroups]), next, own[i % kGroups]);
      }
      pick_in_warp<kShare + 1>(own, [&](int, Own best) { threshold = best; });
      if (threadIdx.x % 32 == 0) list[threadIdx.x / 32] = threshold;
      __syncthreads();  // Every warp has posted its threshold.
      #pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        threshold = Own::choose(threshold.beats(list[warp]), list[warp], threshold);
      }
    }
    __syncthreads();  // The list is empty, and free to be written.
    return threshold;
  }

  template <typename T>
  __device__ __forceinline__ void take(const T (&terms)[kCount], const int (&places)[kCount],
                                       Candidate<Key> &threshold) {
    const T least = term_with<T>(threshold.key);
    #pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (terms[i] < least) continue;  // Nearly all do, for one comparison.
      const auto candidate = Candidate<Key>::of(terms[i], places[i]);
      if (candidate.beats(threshold)) list[atomicAdd(&length, 1)] = candidate;
    }
    __syncthreads();  // The tile's candidates are in the list.
    const int count = length;
    __syncthreads();  // All have the same count.
    if (count > kKeeps) {
      if (threadIdx.x == 0) length = kRanks;
      sort(count);
      threshold = list[kRanks - 1];
    }
  }

  // Leaves the best in order, followed by `none` if the terms were too few.
  __device__ __forceinline__ void finish() {
    for (int rank = length + threadIdx.x; rank < kRanks; rank += kThreads) list[rank] = Candidate<Key>::none();
    sort(length);
  }

 private:
  // Undoes `order_key`. That of `none` gives the lowest term.
  template <typename T>
  __device__ static T term_with(Key key) {
    if constexpr (std::is_integral_v<T>) {
      return key;
    } else {
      key = greater(key, Key(order_key(-T(INFINITY))));
      const T size = sizeof(T) == 4 ? T(__int_as_float(abs(key))) : T(__longlong_as_double(abs(key)));
      return where(key < 0, -size, size);
    }
  }

  // The best first. Afterwards all threads may read the list.
  __device__ void sort(int count) {
    if (count <= kThreads) sort_by_counting(count);
    else sort_bitonic(count);
    __syncthreads();  // The list is in order.
  }

  __device__ void sort_by_counting(int count) {
    Candidate<Key> own;
    int rank = 0;
    if (threadIdx.x < count) {
      own = list[threadIdx.x];
      #pragma unroll 8
      for (int other = 0; other < count; ++other) rank += list[other].beats(own);
    }
    __syncthreads();  // All have read the list.
    if (threadIdx.x < count) list[rank] = own;
  }

  // Each merge starts by mirroring, so every exchange points the same way and `count` need not be a power of two.
  __device__ void sort_bitonic(int count) {
    #pragma unroll 1
    for (int half = 1; half < count; half *= 2) {
      #pragma unroll 1
      for (int apart = half; apart > 0; apart /= 2) {
        const int flip = apart == half ? 2 * half - 1 : apart;
        #pragma unroll 1
        for (int pair = threadIdx.x, first; (first = pair + (pair & -apart)) < count; pair += kThreads) {
          const int second = first ^ flip;
          if (second >= count) continue;
          const Candidate<Key> a = list[first], b = list[second];
          if (b.beats(a)) list[first] = b, list[second] = a;
        }
        // The next exchanges read these. Those that are up to 32 apart stay within the 64 that one warp has.
        if (apart > 32 || (apart == 1 && half >= 32)) __syncthreads();
        else __syncwarp();
      }
    }
  }
};
