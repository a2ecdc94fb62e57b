#include "cpu/pool/loops.h"

#include "cpu/simd/lanes.h"
#include "cpu/simd/memory.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

// Longer sums are added up in double from sums of this many.
constexpr Index kRun = 32 * kLanes<float>;

// Four planes at a time, whose sums do not wait on each other.
template <class T>
void average(const void* x, Index planes, Index plane, void* y) {
  constexpr Index kStep = kLanes<float>;
  for (Index first = 0; first < planes; first += 4) {
    const Index count = least(4, planes - first);
    const T* rows[4];
    unrolled<4>([&](auto i)
                    ORTNORM_LAMBDA { rows[i] = static_cast<const T*>(x) + (first + least(i, count - 1)) * plane; });
    double all[4] = {};
    for (Index at = 0; at < plane;) {
      Floats sums[4] = {};
      const Index end = least(at + kRun, plane);
      for (; at + kStep <= end; at += kStep) unrolled<4>([&](auto i) ORTNORM_LAMBDA { sums[i] += load(rows[i] + at); });
      if (at < end) unrolled<4>([&](auto i) ORTNORM_LAMBDA { sums[i] += load_part(rows[i] + at, end - at); });
      at = end;
      const auto four = totals<float>(sums);
      unrolled<4>([&](auto i) ORTNORM_LAMBDA { all[i] += four[i()]; });
    }
    Floats means{};
    unrolled<4>([&](auto i) ORTNORM_LAMBDA { means[i()] = static_cast<float>(all[i] / static_cast<double>(plane)); });
    count == kStep ? store(static_cast<T*>(y) + first, means) : store_part(static_cast<T*>(y) + first, count, means);
  }
}

constexpr PoolLoops kPoolLoops = {average<float>, average<Half>};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(PoolLoops, kPoolLoops)

}  // namespace ortnorm::cpu
