// Weights in the order that the products read them, in float32.
#pragma once

#include <cstdint>
#include <optional>

#include "core/tensor.h"
#include "cpu/norm_conv/cut.h"
#include "cpu/norm_conv/filters.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::conv {

// [bands][a term's tap][channels][the band's groups][taps transformed together] pixels. Zeros fill the last group of
// channels, and the last output stands in for those past it. They are not transformed: that would take four times the
// memory, and reading it costs more than making it.
class PackedWeights {
 public:
  PackedWeights(const Geometry& geometry, const Tensor& weights, const Isa& isa);

  // Whether Winograd's algorithm suits both the geometry and the values.
  bool allow_winograd() const { return survey_ && !survey_->needs_direct_sums; }
  const float* importance(std::int64_t channel) const { return survey_ ? &survey_->importance[channel] : nullptr; }
  std::int64_t taps_together() const { return together_; }

  // The groups of output channels in a band. Only the last can have fewer than the loops take.
  Range band(std::int64_t index) const { return {index * band_, std::min(band_, groups_ - index * band_)}; }

  // Of one channel of one tap.
  std::int64_t floats(std::int64_t index) const { return band(index).count * kernel_floats_; }

  const float* at(std::int64_t index, std::int64_t tap, std::int64_t channel) const {
    return values_.data() + offset(index, tap, channel);
  }

 private:
  std::int64_t offset(std::int64_t index, std::int64_t tap, std::int64_t channel) const {
    return index * band_ * taps_ * channels_ * kernel_floats_ + (tap * channels_ + channel) * floats(index);
  }

  std::optional<FilterSurvey> survey_;
  std::int64_t together_;
  std::int64_t band_;
  std::int64_t groups_;
  std::int64_t taps_;
  std::int64_t channels_;
  std::int64_t kernel_floats_;
  Scratch<float, 64> values_;
};

}  // namespace ortnorm::cpu::conv
