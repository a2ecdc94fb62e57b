// A convolution's sizes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/conv/loops.h"
#include "cpu/runtime/range.h"
#include "ops/norm_conv/plan.h"

namespace ortnorm::cpu::conv {

enum : std::uint8_t { kDepth, kHeight, kWidth };

using Axis = ConvAxis;
// A part of a plane: depth, height and width.
using Extent = std::array<Range, 3>;
// Some of the outputs, for all filters: samples, depth, height and width.
using Patch = std::array<Range, 4>;

// For estimates, which must not overflow.
template <class... Factors>
double product_of(Factors... factors) {
  return (static_cast<double>(factors) * ...);
}

// How many of `threads` are worth handing that many vector multiply-adds to.
inline std::int64_t threads_for(double products, std::int64_t threads) {
  constexpr double kSmallestTask = 1 << 14;
  return static_cast<std::int64_t>(std::clamp(products / kSmallestTask, 1.0, product_of(threads)));
}

// There are always three spatial axes, and those that the tensors lack have size 1. A place is one index along all
// three, and a plane is one channel of one sample.
struct Geometry {
  // Without the sizes of the data, which is enough to pack weights.
  Geometry(const ConvConfig& config, const ConvWeights& weights);
  Geometry(const ConvConfig& config, const ConvWeights& weights, std::int64_t its_samples,
           const std::array<Axis, 3>& its_axes);

  std::int64_t input_plane() const { return axes[kDepth].input * axes[kHeight].input * axes[kWidth].input; }
  std::int64_t output_plane() const { return axes[kDepth].output * axes[kHeight].output * axes[kWidth].output; }
  std::int64_t taps() const { return axes[kDepth].kernel * axes[kHeight].kernel * axes[kWidth].kernel; }
  // The index into the input of element `at` of the upsampled input, which may lie in the padding; or kPadding.
  std::int64_t source(int axis, std::int64_t at) const {
    const Axis& along = axes[axis];
    if (at >= 0 && at < along.input * along.upsample) return along.upsample == 1 ? at : at / along.upsample;
    return pad_mode == PadMode::kConstant ? kPadding : padded(axis, at);
  }
  // The part of the input that those outputs read, leaving aside padding that wraps or is transposed.
  Extent source_extent(const Extent& outputs) const;
  // The taps along an axis that read more than zeros of padding, for those outputs. There is at least one.
  Range live_taps(int axis, Range outputs) const;
  Range live_taps(int axis) const { return live_taps(axis, {0, axes[axis].output}); }
  std::int64_t live_taps() const {
    return live_taps(kDepth).count * live_taps(kHeight).count * live_taps(kWidth).count;
  }
  bool is_depthwise() const { return groups > 1 && groups == channels && groups == filters; }
  // Whether X and Y are worth prefetching. Smaller ones come from the cache as fast as such vectors multiply them.
  bool is_far(std::int64_t lanes) const {
    return samples * (channels * input_plane() + filters * output_plane()) >= (lanes == kMaxLanes ? 1 << 19 : 3 << 20);
  }
  // Whether each output reads the input at its own place, or with `may_stride` at a multiple of it, and no other.
  bool is_pointwise(bool may_stride = false) const;
  // With each plane as one row. Only a pointwise convolution keeps its meaning.
  Geometry flattened() const;

  std::int64_t samples = 1;
  std::int64_t channels;
  std::int64_t filters;
  std::int64_t groups;  // Each has its share of the channels and of the filters.
  std::array<Axis, 3> axes;
  int spatial_axes;  // that the tensors have
  PadMode pad_mode;
  bool transposed;

 private:
  // source(), in padding that repeats the input.
  std::int64_t padded(int axis, std::int64_t at) const;
};

}  // namespace ortnorm::cpu::conv
