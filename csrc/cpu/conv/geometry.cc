#include "cpu/conv/geometry.h"

#include <algorithm>

namespace ortnorm::cpu::conv {

Geometry::Geometry(const ConvConfig& config, const ConvWeights& weights)
    : channels(weights.channels),
      filters(weights.filters),
      spatial_axes(weights.tensor.shape.rank() - 2),
      pad_mode(config.pad_mode),
      transposed(config.transposed) {
  for (const int axis : {kDepth, kHeight, kWidth}) axes[axis] = {config.windows[axis], 1, weights.kernel[axis]};
}

Geometry::Geometry(const ConvPlan& plan) : Geometry(plan.config, plan.weights) {
  samples = plan.conv_shape[0];
  axes = plan.axes;
}

bool Geometry::is_pointwise() const {
  return std::all_of(axes.begin(), axes.end(), [](const Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.upsample == 1 && axis.before == 0 && axis.after == 0;
  });
}

Geometry Geometry::flattened() const {
  Geometry row = *this;
  row.axes = {};
  row.axes[kWidth].input = row.axes[kWidth].output = input_plane();
  return row;
}

}  // namespace ortnorm::cpu::conv
