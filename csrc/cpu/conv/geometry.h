// A convolution's sizes.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/runtime/range.h"
#include "ops/norm_conv/plan.h"

namespace ortnorm::cpu::conv {

enum : std::uint8_t { kDepth, kHeight, kWidth };

using Axis = ConvAxis;
// A part of a plane: depth, height and width.
using Extent = std::array<Range, 3>;
// Some of the outputs, for all filters: samples, depth, height and width.
using Patch = std::array<Range, 4>;

// There are always three spatial axes, and those that the tensors lack have size 1. A place is one index along all
// three, and a plane is one channel of one sample.
struct Geometry {
  // Without the sizes of the data, which is enough to pack weights.
  Geometry(const ConvConfig& config, const ConvWeights& weights);
  explicit Geometry(const ConvPlan& plan);

  std::int64_t input_plane() const { return axes[kDepth].input * axes[kHeight].input * axes[kWidth].input; }
  std::int64_t output_plane() const { return axes[kDepth].output * axes[kHeight].output * axes[kWidth].output; }
  // Whether each output reads the input at its own place, and no other.
  bool is_pointwise() const;
  // A pointwise convolution, with each plane as one row.
  Geometry flattened() const;

  std::int64_t samples = 1;
  std::int64_t channels;
  std::int64_t filters;
  std::array<Axis, 3> axes;
  int spatial_axes;  // that the tensors have
  PadMode pad_mode;
  bool transposed;
};

}  // namespace ortnorm::cpu::conv
