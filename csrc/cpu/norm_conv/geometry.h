// A convolution's sizes, as the kernel sees them.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/norm_conv/loops.h"
#include "ops/norm_conv/plan.h"

namespace ortnorm::cpu::conv {

enum : std::uint8_t { kDepth, kHeight, kWidth };

using Axis = ConvAxis;

// There are always three spatial axes, and those that the tensors lack have size 1.
struct Geometry {
  // Without the sizes of the data, which is enough to pack weights.
  Geometry(const ConvConfig& config, const ConvWeights& weights);
  explicit Geometry(const ConvPlan& plan);

  // The same convolution, with the same axes, by direct sums.
  Geometry direct() const {
    Geometry same = *this;
    same.method = Method::kDirect;
    same.piece = 0;
    return same;
  }

  // How many taps are transformed together.
  std::int64_t taps_together() const {
    if (piece != 0) return piece;
    return method == Method::kDirect ? 1 : axes[kHeight].kernel * axes[kWidth].kernel;
  }

  // Whether each output pixel reads the input pixel of the same place, and no other.
  bool pointwise() const;

  std::int64_t samples = 1;
  std::int64_t channels;
  std::int64_t outputs;
  std::array<Axis, 3> axes;
  PadMode pad_mode;
  bool transposed;
  Method method = Method::kDirect;
  // If not 0, a long or dilated kernel along a line is cut into pieces of this many taps, the last filled with zeros.
  // Each piece is one of Winograd's filters over every `dilation`th element.
  std::int64_t piece = 0;

 private:
  void choose_method(int rank);
  void choose_pieces();
};

}  // namespace ortnorm::cpu::conv
