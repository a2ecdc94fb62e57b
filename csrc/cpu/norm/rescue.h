// Sets whose arithmetic leaves the range of the compute type, such as [3e38, -3e38] or, without an epsilon, [1e-42, 0].
//
// A walk or a prologue treats them as any other set, so that its loops stay as they are. Before it writes one, a copy
// is kept here. Once it is done, their results are computed again in long double and written over its own.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "cpu/norm/source.h"
#include "ops/norm/moments.h"
#include "ops/norm/plan.h"

namespace ortnorm::cpu {

// Whether the loops can standardize with this inverse deviation: no difference from the mean overflows, no square that
// counts underflows, and the product with any sane scale is in range. False for NaN.
template <class C>
bool is_ordinary(C inv_std) {
  constexpr C kLimit = sizeof(C) == sizeof(float) ? 0x1p64 : 0x1p400;
  const bool above = inv_std > 1 / kLimit;  // both are always compared, so that a loop over this is vectorized
  const bool below = inv_std < kLimit;
  return (static_cast<int>(above) & static_cast<int>(below)) != 0;
}

class Rescue {
 public:
  Rescue(const NormPlan& plan, const Source& source) : plan_(plan), source_(source) {}

  // Sets are counted as Y's elements are, or by channel for BatchNorm. Any thread may call these.

  // For a set that is staged and not yet written. One with a NaN or an infinity is left to the walk, and has no
  // moments.
  std::optional<Moments> keep_measured(std::int64_t set) const;
  // For a channel with given statistics, before anything is staged.
  void keep_given(std::int64_t channel) const;

  bool is_empty() const { return kept_.empty(); }
  void write(const Outputs& outputs, DType y_type, const Hook* epilogue, const Isa& isa) const;

 private:
  struct Kept {
    std::int64_t set;
    std::vector<double> values;
    long double mean;
    long double variance;
  };

  void add(Kept kept) const;

  const NormPlan& plan_;
  const Source& source_;
  mutable std::mutex mutex_;
  mutable std::vector<Kept> kept_;
};

}  // namespace ortnorm::cpu
