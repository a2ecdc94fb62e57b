#include "cpu/norm_conv/geometry.h"

#include <algorithm>
#include <utility>

namespace ortnorm::cpu::conv {

Geometry::Geometry(const ConvConfig& config, const ConvWeights& weights)
    : channels(weights.channels), outputs(weights.filters), pad_mode(config.pad_mode), transposed(config.transposed) {
  for (const int axis : {kDepth, kHeight, kWidth}) axes[axis] = {config.windows[axis], 1, weights.kernel[axis]};
  choose_method(weights.tensor.shape.rank());
}

Geometry::Geometry(const ConvPlan& plan)
    : samples(plan.product[0]),
      channels(plan.weights.channels),
      outputs(plan.weights.filters),
      axes(plan.axes),
      pad_mode(plan.config.pad_mode),
      transposed(plan.config.transposed) {
  choose_method(plan.product.rank());
}

bool Geometry::pointwise() const {
  return std::all_of(axes.begin(), axes.end(), [](const Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.upsample == 1 && axis.before == 0 && axis.after == 0;
  });
}

// A piece of r taps makes 9 - r outputs from 8 products.
void Geometry::choose_pieces() {
  constexpr std::int64_t kWidestDilation = 32;  // a tile is this many times as long, and the last is partly empty
  const Axis& width = axes[kWidth];
  if (width.kernel < 3 || width.dilation > kWidestDilation) return;
  const auto products = [&](std::int64_t taps) {
    return static_cast<double>(ceil_div(width.kernel, taps)) / static_cast<double>(9 - taps);
  };
  piece = 3;
  for (const std::int64_t taps : {4, 5}) piece = products(taps) <= products(piece) ? taps : piece;
  constexpr Method kMethods[] = {Method::k1x3, Method::k1x4, Method::k1x5};
  method = kMethods[piece - 3];
}

void Geometry::choose_method(int rank) {
  const Axis& height = axes[kHeight];
  const Axis& width = axes[kWidth];
  const auto dense = [](const Axis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  if (transposed || width.stride != 1) return;
  if (rank == 3 && (width.dilation != 1 || (width.kernel != 3 && width.kernel != 5))) return choose_pieces();
  if (width.dilation != 1) return;
  if (height.kernel == 3 && width.kernel == 3 && dense(height)) {
    const auto doubled = [](const Axis& axis) { return axis.upsample % 2 == 0 && axis.before % 2 == 1; };
    const bool both = doubled(height) && doubled(width) && pad_mode == PadMode::kConstant;
    method = both ? Method::k3x3Doubled : Method::k3x3;
    return;
  }
  if (height.kernel != 1 && rank != 4) return;
  if (width.kernel == 3) method = Method::k1x3;
  if (width.kernel == 5) method = Method::k1x5;
  if (width.kernel == 7) method = Method::k1x7;
  // Rows of a plane serve as slices, whose taps share the transformed input.
  if (method != Method::kDirect && height.kernel != 1) std::swap(axes[kDepth], axes[kHeight]);
}

}  // namespace ortnorm::cpu::conv
