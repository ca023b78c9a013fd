//--- estimate: <initializer_list>
// A resource that takes `slots` tiles in each wave, with the microseconds of a tile and of each of its iterations.
struct Resource { int slots; double tile, iteration; };

// A launch's microseconds by Kernwright's cost model: that of any launch, and then that of the slowest resource on the
// chip or of device memory, whichever is longer, with a part of the other.
static double estimate(int64_t tiles, int64_t iterations, int64_t bytes, double launch, double startup, double byte,
                       std::initializer_list<Resource> resources) {
  constexpr double kUnhidden = 0.2, kNever = 1e300;
  if (tiles > INT32_MAX) return kNever;
  double chip = 0;
  for (const Resource &each : resources) {
    const double time = double((tiles + each.slots - 1) / each.slots) * (each.tile + iterations * each.iteration);
    if (time > chip) chip = time;
  }
  chip += startup;
  const double memory = bytes * byte;
  return launch + (chip > memory ? chip + kUnhidden * memory : memory + kUnhidden * chip);
}

//--- Quickest
// Keeps the first of the offered plans that have the least estimate.
template <typename Args>
struct Quickest {
  using Launch = cudaError_t (*)(const Args &, cudaStream_t);
  Launch launch = nullptr;
  double least = 0;

  void offer(Launch plan, double microseconds) {
    if (launch && microseconds >= least) return;
    launch = plan;
    least = microseconds;
  }
};
