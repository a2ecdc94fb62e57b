#include "cpu/norm_conv/weights.h"

#include <algorithm>

#include "cpu/norm_conv/workspace.h"
#include "cpu/runtime/dispatch.h"

namespace ortnorm::cpu::conv {
namespace {

// Weights are reordered about this many pixels at a time, which stay in the first-level cache.
constexpr std::int64_t kBatch = 128;

}  // namespace

PackedWeights::PackedWeights(const Geometry& geometry, const Tensor& weights, const Isa& isa)
    : together_(geometry.taps_together()) {
  if (geometry.method != Method::kDirect) survey_.emplace(weights, isa);
  const Loops& loops = loops_for<Loops>(isa);
  const std::int64_t lanes = loops.lanes;
  band_ = loops.band;
  groups_ = ceil_div(geometry.outputs, lanes);
  channels_ = ceil_div(geometry.channels, lanes) * lanes;
  const std::int64_t taps = weights.shape.count(2, weights.shape.rank());
  taps_ = ceil_div(taps, together_);
  kernel_floats_ = together_ * lanes;
  const std::int64_t size = groups_ * taps_ * channels_ * kernel_floats_;
  prefer_huge_pages(values_.reserve(size), size * sizeof(float));
  if (channels_ != geometry.channels || taps % together_ != 0) std::fill_n(values_.data(), size, 0.0F);

  // Each output's weights are read as a plane. A transposed convolution's are together for one channel only.
  const auto read = (weights.type == DType::kFloat16 ? loops.float16 : loops.float32).read;
  const std::int64_t output_bytes = (geometry.transposed ? 1 : geometry.channels) * taps * size_of(weights.type);
  const std::int64_t channel_step = (geometry.transposed ? geometry.outputs : 1) * taps;
  const std::int64_t batch = geometry.transposed ? 1 : ceil_div(kBatch, taps);
  Scratch<float> pixels((batch * taps + lanes) * lanes);
  for (std::int64_t index = 0; index * band_ < groups_; ++index) {
    for (std::int64_t first = 0; first < geometry.channels; first += batch) {
      const std::int64_t count = std::min(batch, geometry.channels - first);
      for (std::int64_t group = 0; group < band(index).count; ++group) {
        const void* planes[kMaxLanes];
        for (std::int64_t lane = 0; lane < lanes; ++lane) {
          const std::int64_t output = std::min((index * band_ + group) * lanes + lane, geometry.outputs - 1);
          planes[lane] = static_cast<const char*>(weights.data) + output * output_bytes;
        }
        read(planes, first * channel_step, count * taps, pixels.data());
        for (std::int64_t tap = 0; tap < taps_; ++tap) {
          float* to = values_.data() + offset(index, tap, first) + group * kernel_floats_;
          for (std::int64_t channel = 0; channel < count; ++channel, to += floats(index)) {
            const float* from = pixels.data() + (channel * taps + tap * together_) * lanes;
            std::copy_n(from, std::min(together_, taps - tap * together_) * lanes, to);
          }
        }
      }
    }
  }
}

}  // namespace ortnorm::cpu::conv
