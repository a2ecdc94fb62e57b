// What the values of a convolution's weights mean for Winograd's algorithm.
#pragma once

#include <vector>

#include "core/tensor.h"
#include "cpu/runtime/isa.h"

namespace ortnorm::cpu::conv {

struct FilterSurvey {
  // `weights` are [filters, channels, kernel...], in float32 or float16, and not empty.
  FilterSurvey(const Tensor& weights, const Isa& isa);

  // Whether a filter promises something that only a direct sum keeps. One that is made by hand does: it counts exactly,
  // ignores a tap or a branch of the input, or gives no negative result. So does one that is not finite.
  bool needs_direct_sums = false;
  // For each channel, filled up to whole vectors: a factor in proportion to its largest weight, from 1 to 2^20. An
  // element's magnitude times this says how much it can add to a sum, whatever the units of its channel.
  std::vector<float> importance;
};

}  // namespace ortnorm::cpu::conv
