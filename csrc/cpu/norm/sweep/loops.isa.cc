#include "cpu/norm/sweep/loops.h"

#include "cpu/norm/sweep/narrow.h"
#include "cpu/norm/sweep/wide.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <class T, Weighting How>
SweepLoop find_weighted(Index width, Index run, bool adds) {
  const SweepLoop short_rows = width <= kBriefRow ? sweep_short<T, How, false, kWays> : sweep_short<T, How, false, 2>;
  if constexpr (How == Weighting::kByRun) {
    if (adds || width <= kMaxNarrow) return nullptr;
    if (width > kMaxRow) return run < kLeastRun ? nullptr : sweep_long<T, How, false>;
    return run == width ? short_rows : nullptr;
  } else {
    if (width <= kMaxNarrow) return adds ? nullptr : find_narrow<T, How>(width);
    if (width > kMaxRow) return adds ? sweep_long<T, How, true> : sweep_long<T, How, false>;
    return adds ? sweep_short<T, How, true, 2> : short_rows;
  }
}

template <class T>
SweepLoop find(Index width, Index run, Weighting weighting, bool adds) {
  if constexpr (std::is_same_v<T, double>) {
    return nullptr;
  } else {
    if (weighting == Weighting::kScale) return find_weighted<T, Weighting::kScale>(width, run, adds);
    if (weighting == Weighting::kAffine) return find_weighted<T, Weighting::kAffine>(width, run, adds);
    return find_weighted<T, Weighting::kByRun>(width, run, adds);
  }
}

// AVX-512 is taken as the mark of a server whose last-level cache is slow, and of loops that wait for it.
template <class T>
constexpr SweepLoops<Compute<T>> kLoops = {find<T>, kBytes == 64 ? 512 << 10 : 4 << 20, kBytes == 64};

constexpr ByType<SweepLoops> kAllLoops = {kLoops<float>, kLoops<Half>, kLoops<BFloat16>, kLoops<double>};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(ByType<SweepLoops>, kAllLoops)

}  // namespace ortnorm::cpu
