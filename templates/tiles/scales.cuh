//--- WarpScales: ceil_div, Vector
// The group scales of a warp's rows, or of its columns, for the kPeriods periods of a k-tile. There is one for every
// kSpan rows or columns. The lanes load them between them, and then each fetches its own from the others.
// A lane's columns come in runs of kRun.
template <typename Layout, bool kOfRows, int kSpan, int kRun, int kPeriod, int kPeriods>
struct WarpScales {
  static constexpr int kLanes = kOfRows ? 8 : 4;  // Those that have different rows, or columns.
  static constexpr int kOwn = kOfRows ? Layout::kRows : Layout::kColumns;
  static constexpr int kCount = kLanes * kOwn / kSpan, kHeld = ceil_div(kCount * kPeriods, 32);
  float held[kHeld];

  // Where the one that a lane holds as its nth lies, among the warp's rows or columns and in its part of the k-tile.
  __device__ static constexpr int outer(int n, int lane) {
    const int place = number(n, lane) % kCount * kSpan;
    return kOfRows ? Layout::down(place / kLanes) + place % kLanes : place;
  }

  __device__ static constexpr int k(int n, int lane) { return number(n, lane) / kCount * kPeriod; }

  // The compiler must have it by here. A division that it put off could branch among wgmmas, which ptxas then drains.
  __device__ __forceinline__ void hold(int n, float scale) {
    asm volatile("" : "+f"(scale));
    held[n] = scale;
  }

  // Those of the lane's own rows or columns. The whole warp must ask.
  __device__ __forceinline__ Vector<float, kOwn> own(int period, int lane) const {
    const int own_place = kSpan > 1 ? 0 : kOfRows ? lane / 4 : lane % 4 * kRun;
    Vector<float, kOwn> found;
    #pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int place = i / kRun * kRun * kLanes + i % kRun, from = period * kCount + place / kSpan;
      if (kSpan > 1 && place % kSpan > 0) found.at[i] = found.at[i - 1];
      else if (kCount * kPeriods == 1) found.at[i] = held[0];
      else found.at[i] = __shfl_sync(0xffffffff, held[from / 32], from % 32 + own_place);
    }
    return found;
  }

 private:
  __device__ static constexpr unsigned number(int n, unsigned lane) { return (32 * n + lane) % (kCount * kPeriods); }
};

//--- promote_scaled
// Adds kColumns of the tensor cores' accumulators, each times its scale(i, j), to the lane's own from `first_row` on.
// In both, those columns are from `first_column` on. It zeroes the first, unless the next MMA will overwrite them.
template <int kColumns, bool kZeroes, typename Total, typename Part, int kRows, int kAllColumns, typename Scale>
__device__ __forceinline__ void promote_scaled(Total &acc, Part (&recent)[kRows][kAllColumns], int first_row,
                                               int first_column, Scale scale) {
  #pragma unroll
  for (int e = 0; e < kRows * kColumns; ++e) {
    const int i = e % kRows, j = e / kRows;
    float &total = acc[first_row + i][first_column + j];
    total = fma(float(recent[i][first_column + j]), scale(first_row + i, j), total);
    if constexpr (kZeroes) recent[i][first_column + j] = 0;
  }
}
