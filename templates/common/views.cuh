//--- View: Span
// A span whose bytes are those at every sum of its steps, each taken from 0 to `most` times.
struct View : Span {
  struct Step { int64_t bytes, most; };
  static constexpr int kMostSteps = 33;  // One for each axis, and one for the bytes of an element.
  Step steps[kMostSteps] = {};
  View(Span dense) : Span(dense) { steps[0] = {1, bytes > 0x1p40 ? 0 : int64_t(bytes) - 1}; }
};

//--- view: View, strided
template <int kRank>
static View view(const void *pointer, int element_bytes, const int64_t (&extents)[kRank],
                 const int64_t (&strides)[kRank]) {
  static_assert(kRank < View::kMostSteps);
  View found = strided(pointer, element_bytes, extents, strides);
  found.steps[0].most = element_bytes - 1;
  for (int axis = 0; axis < kRank && 0 < found.bytes && found.bytes <= 0x1p40; ++axis) {
    if (extents[axis] > 1) found.steps[axis + 1] = {strides[axis] * element_bytes, extents[axis] - 1};
  }
  return found;
}

//--- may_add_up: View
// Whether `count` steps, shortest first, can cover `distance`, where together they cover `reach`. Slices of one buffer
// leave a few choices for each step. Unrelated strides can use up the tries, and then the answer is yes.
static bool may_add_up(const View::Step *steps, int count, int64_t distance, int64_t reach, int &tries) {
  if (count == 0 || --tries < 0) return true;
  const View::Step longest = steps[count - 1];
  reach -= longest.bytes * longest.most;
  int64_t times = distance / longest.bytes < longest.most ? distance / longest.bytes : longest.most;
  for (; times >= 0 && distance - times * longest.bytes <= reach; --times) {
    if (may_add_up(steps, count - 1, distance - times * longest.bytes, reach, tries)) return true;
  }
  return false;
}

//--- share_bytes: View, overlap, may_add_up
// Two views share a byte if steps from the first byte of one, and back from the last byte of the other, can meet.
static bool share_bytes(const View &a, const View &b) {
  if (!overlap(a, b)) return false;
  View::Step steps[2 * View::kMostSteps];
  int count = 0;
  for (const View *each : {&a, &b}) {
    for (const View::Step step : each->steps) {
      if (step.bytes == 0 || step.most == 0) continue;
      int at = count++;
      for (; at > 0 && steps[at - 1].bytes > step.bytes; --at) steps[at] = steps[at - 1];
      steps[at] = step;
    }
  }
  int kept = 0;
  for (int next = 0; next < count; ++next) {  // A step that is a few of the one before it only extends that.
    const View::Step step = steps[next];
    View::Step *const last = kept ? &steps[kept - 1] : nullptr;
    if (last && step.bytes % last->bytes == 0 && step.bytes / last->bytes <= last->most + 1) {
      last->most += step.bytes / last->bytes * step.most;
    } else {
      steps[kept++] = step;
    }
  }
  int tries = 4096;
  const int64_t distance = int64_t(b.start - a.start) + int64_t(b.bytes) - 1;
  return may_add_up(steps, kept, distance, int64_t(a.bytes + b.bytes) - 2, tries);
}
