//--- F32Order
// Compares words as argtopk does, with NaN above infinity: without .NaN, a NaN gives way to a number.
struct F32Order {
  static constexpr uint32_t kLowest = 0xff800000;  // -inf.
  __device__ static uint32_t higher(uint32_t a, uint32_t b) {
    asm("max.NaN.f32 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
    return a;
  }
  __device__ static uint32_t lower(uint32_t a, uint32_t b) {
    asm("min.f32 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
    return a;
  }
};

//--- F16Order
// Compares each half of a word as argtopk does, with NaN above infinity: without .NaN, a NaN gives way to a number.
struct F16Order {
  static constexpr uint32_t kLowest = 0xfc00fc00;  // -inf.
  __device__ static uint32_t higher(uint32_t a, uint32_t b) {
    asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
    return a;
  }
  __device__ static uint32_t lower(uint32_t a, uint32_t b) {
    asm("min.f16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
    return a;
  }
  static constexpr uint32_t kOnes = 0x3c003c00;
  __device__ static uint32_t sum(uint32_t a, uint32_t b) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(kOnes), "r"(b));
    return a;
  }
};

//--- Bf16Order
// Compares each half of a word as argtopk does, with NaN above infinity: without .NaN, a NaN gives way to a number.
struct Bf16Order {
  static constexpr uint32_t kLowest = 0xff80ff80;  // -inf.
  __device__ static uint32_t higher(uint32_t a, uint32_t b) {
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
    return a;
  }
  __device__ static uint32_t lower(uint32_t a, uint32_t b) {
    asm("min.bf16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
    return a;
  }
  static constexpr uint32_t kOnes = 0x3f803f80;
  __device__ static uint32_t sum(uint32_t a, uint32_t b) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(kOnes), "r"(b));
    return a;
  }
};

//--- put_in_order
template <typename Order>
__device__ __forceinline__ void put_in_order(uint32_t &first, uint32_t &second) {
  const uint32_t high = Order::higher(first, second);
  second = Order::lower(first, second);
  first = high;
}

//--- power_of_two_below
// The largest that is less than `count`, or 1.
__host__ __device__ constexpr int power_of_two_below(int count) {
  return count <= 2 ? 1 : 2 * power_of_two_below((count + 1) / 2);
}

//--- sort_words: power_of_two_below, put_in_order
// Puts the highest first, by the network of Batcher's merge exchange: Knuth's Algorithm 5.2.2M, with its p, q, d and r.
template <typename Order, int kCount, int kP = power_of_two_below(kCount), int kQ = power_of_two_below(kCount),
          int kD = kP, int kR = 0>
__device__ __forceinline__ void sort_words(uint32_t *words) {
  #pragma unroll
  for (int i = 0; i + kD < kCount; ++i) {
    if ((i & kP) == kR) put_in_order<Order>(words[i], words[i + kD]);
  }
  if constexpr (kQ > kP) sort_words<Order, kCount, kP, kQ / 2, kQ - kP, kP>(words);
  else if constexpr (kP > 1) sort_words<Order, kCount, kP / 2>(words);
}

//--- sort_valley: power_of_two_below, put_in_order
// Likewise for words that fall and then rise. It is a bitonic merge, as if enough of the highest came first to make a
// power of two.
template <typename Order, int kCount, int kApart = power_of_two_below(kCount)>
__device__ __forceinline__ void sort_valley(uint32_t *words) {
  constexpr int kLed = 2 * power_of_two_below(kCount) - kCount;
  #pragma unroll
  for (int i = 0; i + kApart < kCount; ++i) {
    if (((kLed + i) & kApart) == 0) put_in_order<Order>(words[i], words[i + kApart]);
  }
  if constexpr (kApart > 1) sort_valley<Order, kCount, kApart / 2>(words);
}

//--- Selection: Vector, greater, sort_words, sort_valley, Bits, ld_shared, st_shared, <cstring>
// The values of the best terms of each of a block's rows, without their places, in a time that no data change.
// Each thread sorts its own terms into a list of kListed words, and a row's lists merge in pairs through shared memory.
// The two halves of 16-bit words make two lists side by side, which meet only in `term`.
template <typename T, typename Order, typename Row, int kListed>
class Selection {
  static constexpr int kPerRow = Row::kWarps * Row::kPerWarp;
  static constexpr int kListBytes = 16 * (kListed / 4 | 1);  // An odd number of chunks, so neighbours' banks differ.
  static_assert(kListed % 4 == 0, "a list is whole chunks");

 public:
  __device__ explicit Selection(uint32_t lists) : lists_(lists) {}

  // All threads call it. exists(u, e) says which of their terms count.
  template <int kVectors, int kVecSize, typename Exists>
  __device__ __forceinline__ void take(const Vector<T, kVecSize> (&terms)[kVectors], Exists exists) const {
    constexpr int kWords = sizeof(terms) / 4, kPerWord = 4 / sizeof(T);
    uint32_t words[greater(kWords, kListed)];
    memcpy(words, terms, sizeof(terms));
    #pragma unroll
    for (int i = 0; i < greater(kWords, kListed); ++i) {
      const int u = i * kPerWord / kVecSize, e = i * kPerWord % kVecSize;
      if (i >= kWords || !exists(u, e)) words[i] = Order::kLowest;
      else if (!exists(u, e + kPerWord - 1)) words[i] = __byte_perm(words[i], Order::kLowest, 0x7610);
    }
    sort_words<Order, kWords>(words);
    write(threadIdx.x, words);
    __syncthreads();  // Every thread's list is there.
    #pragma unroll 1
    for (int shift = 30 - __clz(kPerRow); shift >= 0; --shift) {
      const int pairs = 1 << shift;            // Of lists, in each row.
      if (threadIdx.x < Row::kRows * pairs) {  // The block's first threads merge, so that the other warps are idle.
        const int first = (threadIdx.x >> shift) * kPerRow + (threadIdx.x & (pairs - 1));
        merge(first, first + pairs);
      }
      if (Row::kRows * pairs > 32) __syncthreads();  // This round's lists are there.
      else if (threadIdx.x < 32) __syncwarp();       // Likewise, when only the first warp has any more to do.
      else break;
    }
    __syncthreads();  // Each row's list is there.
  }

  // Either zero may stand for the other, and one NaN for another.
  template <int kRank>
  __device__ __forceinline__ T term() const {
    uint32_t words[kListed];
    read(Row::number() * kPerRow, words);
    uint32_t word = words[kRank];
    if constexpr (sizeof(T) == 2) {  // The lowest of the best kRank + 1, which are found as in `merge`.
      const auto swapped = [](uint32_t halves) { return __byte_perm(halves, 0, 0x1032); };
      word = Order::higher(words[0], swapped(word));
      #pragma unroll
      for (int i = 1; 2 * i <= kRank; ++i) {
        word = Order::lower(word, Order::higher(words[i], swapped(words[kRank - i])));
      }
      word = Order::lower(word, swapped(word));
    }
    T value;
    memcpy(&value, &word, sizeof(T));
    return value;
  }

 private:
  // The better of each word of one list and its opposite in the other are the best of both.
  __device__ __forceinline__ void merge(int into, int other) const {
    uint32_t words[kListed], others[kListed];
    read(into, words);
    read(other, others);
    #pragma unroll
    for (int i = 0; i < kListed; ++i) words[i] = Order::higher(words[i], others[kListed - 1 - i]);
    sort_valley<Order, kListed>(words);
    write(into, words);
  }

  __device__ __forceinline__ void read(int list, uint32_t *words) const {
    #pragma unroll
    for (int i = 0; i < kListed; i += 4) {
      const Bits<16> bits = ld_shared<16>(lists_ + list * kListBytes + 4 * i);
      memcpy(&words[i], &bits, 16);
    }
  }

  __device__ __forceinline__ void write(int list, const uint32_t *words) const {
    #pragma unroll
    for (int i = 0; i < kListed; i += 4) {
      st_shared(lists_ + list * kListBytes + 4 * i, Bits<16>{{words[i], words[i + 1], words[i + 2], words[i + 3]}});
    }
  }

  const uint32_t lists_;
};

//--- MaskBelow: Vector, <cstring>
// where(term < threshold, fill, term) for 16-bit floats, two at a time. Before sm_90 no instruction compares pairs of
// bf16, so this goes by the sign of the difference, which no rounding changes.
template <typename T, typename Order>
class MaskBelow {
 public:
  // Either zero is negated to +0, so that no difference is -0.
  __device__ MaskBelow(T threshold, T fill) : negated_(twice(T(0 - float(threshold)))), fill_(twice(fill)) {}

  template <int kCount>
  __device__ __forceinline__ void apply(T *results, const Vector<T, kCount> &terms) const {
    uint32_t words[kCount / 2];
    memcpy(words, &terms, sizeof(words));
    #pragma unroll
    for (uint32_t &word : words) {
      const uint32_t difference = Order::lower(Order::sum(word, negated_), Order::kOnes);  // 1 in place of NaN.
      word = Order::higher(word, word);  // The canonical NaN, as a conversion from float would leave.
      uint32_t is_below;
      asm("prmt.b32 %0, %1, 0, 0xbb99;" : "=r"(is_below) : "r"(difference));                     // Spreads each sign.
      asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(word) : "r"(is_below), "r"(fill_), "r"(word));  // Selects by bit.
    }
    memcpy(results, words, sizeof(words));
  }

 private:
  __device__ static uint32_t twice(T value) {
    const T both[2] = {value, value};
    uint32_t word;
    memcpy(&word, both, 4);
    return word;
  }

  const uint32_t negated_, fill_;
};
