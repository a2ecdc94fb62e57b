#include "cpu/norm_conv/weights.h"

#include <algorithm>

namespace ortnorm::cpu::conv {

PackedWeights::PackedWeights(const Geometry& geometry, const Tensor& weights, const Loops& loops)
    : band_(loops.band),
      groups_(ceil_div(geometry.outputs, loops.lanes)),
      channels_(ceil_div(geometry.channels, loops.lanes) * loops.lanes) {
  const std::int64_t lanes = loops.lanes;
  const std::int64_t taps = weights.shape.count(2, weights.shape.rank());
  const std::int64_t together = geometry.taps_together();
  taps_ = taps / together;
  kernel_floats_ = together * lanes;
  const std::int64_t output_step = geometry.transposed ? taps : geometry.channels * taps;
  const std::int64_t channel_step = geometry.transposed ? geometry.outputs * taps : taps;
  const std::int64_t size = groups_ * taps_ * channels_ * kernel_floats_;
  values_.reserve(size);
  if (channels_ != geometry.channels || geometry.outputs % lanes != 0) std::fill_n(values_.data(), size, 0.0F);
  visit_float(weights.type, [&](auto tag) {
    for (std::int64_t group = 0; group < groups_; ++group) {
      const std::int64_t outputs = std::min(lanes, geometry.outputs - group * lanes);
      for (std::int64_t channel = 0; channel < geometry.channels; ++channel) {
        const auto* from =
            static_cast<const decltype(tag)*>(weights.data) + group * lanes * output_step + channel * channel_step;
        for (std::int64_t tap = 0; tap < taps_; ++tap) {
          float* to = values_.data() + offset(group / band_, tap, channel) + group % band_ * kernel_floats_;
          for (std::int64_t index = 0; index < together; ++index, ++from, to += lanes) {
            for (std::int64_t lane = 0; lane < outputs; ++lane)
              to[lane] = static_cast<float>(widen(from[lane * output_step]));
          }
        }
      }
    }
  });
}

}  // namespace ortnorm::cpu::conv
