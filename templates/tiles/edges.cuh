//--- ZeroPadded
// One of five kinds of edge, which say what lies past a tensor's. Three of them move a coordinate back inside; along a
// row, by whole pixels of kPixel channels. With kIsNear, it is known to be less than `extent` away.
struct ZeroPadded {
  static constexpr int kPixel = 1;
  static constexpr bool kIsPadded = true, kIsWrapped = false;

  template <bool kIsNear = false, typename Index>
  __device__ static Index moved(Index at, Index) { return at; }
};

//--- Padded: ZeroPadded
template <typename T>
struct Padded : ZeroPadded {
  T number;
  template <typename Number>
  __device__ explicit Padded(Number number) : number(number) {}
};

//--- Clamped: greater, lesser
template <int kChannels>
struct Clamped {
  static constexpr int kPixel = kChannels;
  static constexpr bool kIsPadded = false, kIsWrapped = false;

  template <bool kIsNear = false, typename Index>
  __device__ static Index moved(Index at, Index extent) { return greater(lesser(at, extent - 1), 0); }
};

//--- Wrapped: floor_remainder
struct Wrapped {
  static constexpr int kPixel = 1;
  static constexpr bool kIsPadded = false, kIsWrapped = true;

  template <bool kIsNear = false, typename Index>
  __device__ static Index moved(Index at, Index extent) {
    const Index near = at < 0 ? at + extent : at >= extent ? at - extent : at;
    return kIsNear || (0 <= near && near < extent) ? near : far(at, extent);
  }

  template <typename Index>
  __device__ __noinline__ static Index far(Index at, Index extent) { return floor_remainder(at, extent); }
};

//--- Mirrored: greater, floor_remainder, lesser
template <int kChannels, bool kRepeatsEnds>  // As `symmetric` does, and `reflect` does not.
struct Mirrored {
  static constexpr int kPixel = kChannels;
  static constexpr bool kIsPadded = false, kIsWrapped = false;

  template <bool kIsNear = false, typename Index>
  __device__ static Index moved(Index at, Index extent) {
    const Index last = extent - 1;
    const Index near = at < 0 ? -at - kRepeatsEnds : at > last ? last - (at - last) + kRepeatsEnds : at;
    return kIsNear || (0 <= near && near < extent) ? near : Index(far(at, extent));
  }

  __device__ __noinline__ static int64_t far(int64_t at, int64_t extent) {
    const int64_t period = greater(2 * (extent - !kRepeatsEnds), 1), phase = floor_remainder(at, period);
    return lesser(phase, period - kRepeatsEnds - phase);
  }
};

//--- moved_column: floor_divide, floor_remainder
template <typename Edge, bool kIsNear = false, typename Index>
__device__ __forceinline__ Index moved_column(Index column, Index extent) {
  if (Edge::kPixel == 1 || (0 <= column && column < extent)) return Edge::template moved<kIsNear>(column, extent);
  const Index pixel = Edge::template moved<kIsNear>(floor_divide(column, Edge::kPixel), extent / Edge::kPixel);
  return pixel * Edge::kPixel + floor_remainder(column, Edge::kPixel);
}

//--- padding_bits: Bits, <cstring>, <type_traits>
template <typename T, typename Edge>
__device__ __forceinline__ Bits<sizeof(T)> padding_bits([[maybe_unused]] Edge edge) {
  Bits<sizeof(T)> number = {};
  if constexpr (!std::is_empty_v<Edge>) memcpy(&number, &edge.number, sizeof(T));
  return number;
}
