#include "cpu/conv/geometry.h"

#include <algorithm>

namespace ortnorm::cpu::conv {

Geometry::Geometry(const ConvConfig& config, const ConvWeights& weights)
    : channels(weights.channels),
      filters(weights.filters),
      groups(config.groups),
      spatial_axes(weights.tensor.shape.rank() - 2),
      pad_mode(config.pad_mode),
      transposed(config.transposed) {
  for (const int axis : {kDepth, kHeight, kWidth}) axes[axis] = {config.windows[axis], 1, weights.kernel[axis]};
}

Geometry::Geometry(const ConvConfig& config, const ConvWeights& weights, std::int64_t its_samples,
                   const std::array<Axis, 3>& its_axes)
    : Geometry(config, weights) {
  samples = its_samples;
  axes = its_axes;
  // The stride has no say in what one input gives, and this one leaves each output a single tap.
  for (Axis& axis : axes)
    axis.stride = transposed && axis.input == 1 ? std::max(axis.stride, axis.kernel) : axis.stride;
}

std::int64_t Geometry::padded(int axis, std::int64_t at) const {
  const Axis& along = axes[axis];
  const std::int64_t size = along.input * along.upsample;
  if (at >= size + along.after) return kPadding;
  if (pad_mode == PadMode::kReflect) return (at < 0 ? -at : 2 * (size - 1) - at) / along.upsample;
  if (pad_mode == PadMode::kEdge) return at < 0 ? 0 : along.input - 1;
  return (at % size + size) % size / along.upsample;
}

Extent Geometry::source_extent(const Extent& outputs) const {
  Extent extent{};
  for (const int axis : {kDepth, kHeight, kWidth}) {
    const Axis& along = axes[axis];
    const auto inside = [&](std::int64_t at) {
      return std::clamp<std::int64_t>((at - along.before) / along.upsample, 0, along.input);
    };
    const std::int64_t first = inside(outputs[axis].first * along.stride);
    extent[axis] = {
        first, inside((outputs[axis].end() - 1) * along.stride + (along.kernel - 1) * along.dilation + along.upsample) -
                   first};
  }
  return extent;
}

// Tap t of output i reads element i * stride + t * dilation - before.
Range Geometry::live_taps(int axis, Range outputs) const {
  const Axis& along = axes[axis];
  if (pad_mode != PadMode::kConstant || transposed || along.kernel == 1) return {0, along.kernel};
  const std::int64_t lead = along.before - (outputs.end() - 1) * along.stride;
  const std::int64_t room = along.input * along.upsample + along.before - outputs.first * along.stride;
  const std::int64_t first = std::min(ceil_div(std::max<std::int64_t>(lead, 0), along.dilation), along.kernel - 1);
  const std::int64_t end = std::min(ceil_div(std::max<std::int64_t>(room, 0), along.dilation), along.kernel);
  return {first, std::max<std::int64_t>(end - first, 1)};
}

bool Geometry::is_pointwise(bool may_stride) const {
  return std::all_of(axes.begin(), axes.end(), [may_stride](const Axis& axis) {
    return axis.kernel == 1 && (may_stride || axis.stride == 1) && axis.upsample == 1 && axis.before == 0 &&
           axis.after == 0;
  });
}

Geometry Geometry::flattened() const {
  Geometry row = *this;
  row.axes = {};
  row.axes[kWidth].input = input_plane();
  row.axes[kWidth].output = output_plane();
  return row;
}

}  // namespace ortnorm::cpu::conv
