#include "cpu/pool/loops.h"

#include "cpu/simd/lanes.h"
#include "cpu/simd/memory.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

// Longer sums are added up in double from sums of this many.
constexpr Index kRun = 128 * kLanes<float>;

template <class T>
ORTNORM_INLINE float sum_of(const T* x, Index count) {
  constexpr Index kStep = kLanes<float>;
  Floats sums[4] = {};
  Index at = 0;
  for (; at + 4 * kStep <= count; at += 4 * kStep) {
    prefetch_vectors<4>(displaced(x, kReadAhead), at);
    unrolled<4>([&](auto i) ORTNORM_LAMBDA { sums[i] += load(x + at + i * kStep); });
  }
  prefetch_vectors<4>(displaced(x, kReadAhead), at);
  for (; at + kStep <= count; at += kStep) sums[0] += load(x + at);
  if (at < count) sums[1] += load_part(x + at, count - at);
  return total<float>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// Four planes share the sum across lanes and the division, which would take longer than reading them.
template <class T>
void average_short(const T* x, Index planes, Index plane, Index stride, T* y) {
  constexpr Index kStep = kLanes<float>;
  for (Index first = 0; first < planes; first += 4) {
    const Index count = least(4, planes - first);
    const Index ahead = least(kReadAhead / sizeof(T), (planes - first - count) * stride);  // not past the end
    Floats sums[4] = {};
    const auto add = [&](Index at, auto read) ORTNORM_LAMBDA {
      prefetch_vectors<4>(x + first * stride, ahead + count * at);
      unrolled<4>([&](auto i) ORTNORM_LAMBDA { sums[i] += read(x + (first + least(i, count - 1)) * stride + at); });
    };
    Index at = 0;
    for (; at + kStep <= plane; at += kStep) add(at, [](const T* p) ORTNORM_LAMBDA { return load(p); });
    if (at < plane) add(at, [&](const T* p) ORTNORM_LAMBDA { return load_part(p, plane - at); });
    const auto quad = totals<float>(sums) / static_cast<float>(plane);
    const Floats means{quad[0], quad[1], quad[2], quad[3]};
    count == kStep ? store(y + first, means) : store_part(y + first, count, means);
  }
}

template <class T>
void average(const void* from, Index planes, Index plane, Index stride, void* y) {
  const T* x = static_cast<const T*>(from);
  if (plane <= kRun / 4) return average_short(x, planes, plane, stride, static_cast<T*>(y));
  for (Index index = 0; index < planes; ++index, x += stride) {
    double sum = 0;
    for (Index at = 0; at < plane; at += kRun) sum += sum_of(x + at, least(kRun, plane - at));
    store_part(static_cast<T*>(y) + index, 1, splat(static_cast<float>(sum / static_cast<double>(plane))));
  }
}

constexpr PoolLoops kPoolLoops = {average<float>, average<Half>};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(PoolLoops, kPoolLoops)

}  // namespace ortnorm::cpu
