// What the values of a convolution's weights mean for Winograd's algorithm.
#pragma once

#include <vector>

#include "core/tensor.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/pool.h"

namespace ortnorm::cpu::conv {

struct FilterSurvey {
  // `weights` are [filters, channels, kernel...], in float32 or float16, and not empty.
  FilterSurvey(const Tensor& weights, const Isa& isa, const Pool& pool);

  // Whether the whole layer must avoid Winograd's algorithm: if a weight is huge or not finite, or a filter looks made
  // by hand. A model may rely on such a filter's exact integer sums, on its never reading a tap or half of the
  // channels, or on its results having one sign, and only a direct sum keeps those.
  bool needs_direct_sums = false;
  // For each channel, filled up to whole vectors: a factor in proportion to its largest weight, from 1 to 2^20. An
  // element's magnitude times this says how much it can add to a sum, whatever the units of its channel.
  std::vector<float> importance;
};

}  // namespace ortnorm::cpu::conv
