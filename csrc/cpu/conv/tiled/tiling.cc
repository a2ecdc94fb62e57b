#include "cpu/conv/tiled/tiling.h"

#include <algorithm>

namespace ortnorm::cpu::conv {
namespace {

// Input i reaches output i * stride + tap - pad. So a tile is `stride` outputs, and each tap serves one of them.
AxisPlan transposed_axis(const Axis& axis) {
  const std::int64_t outputs = std::min(axis.stride, axis.output);
  std::vector<AxisPlan::Link> links;
  for (std::int64_t tap = axis.kernel - 1; tap >= 0; --tap) {
    const std::int64_t output = ((tap - axis.before) % axis.stride + axis.stride) % axis.stride;
    if (output < outputs) links.push_back({tap, (output + axis.before - tap) / axis.stride, output});
  }
  const std::int64_t origin = links.empty() ? 0 : links.front().input;
  for (AxisPlan::Link& link : links) link.input -= origin;
  const std::int64_t window = links.empty() ? 1 : links.back().input + 1;
  return {{outputs, window, 1, origin, 1, ceil_div(axis.output, outputs)}, links, axis.kernel, window, outputs};
}

}  // namespace

AxisPlan direct_axis(const Axis& axis, bool transposed) {
  if (transposed) return transposed_axis(axis);
  AxisPlan plan{
      {1, axis.kernel, axis.dilation, -axis.before, axis.stride, axis.output}, {}, axis.kernel, axis.kernel, 1};
  for (std::int64_t tap = 0; tap < axis.kernel; ++tap) plan.links.push_back({tap, tap, 0});
  return plan;
}

Tiling::Tiling(const Geometry& its_geometry, const std::array<AxisPlan, 3>& plans) : geometry(its_geometry) {
  const auto& [depth, height, width] = plans;
  tiles = {depth.tiles, height.tiles, width.tiles};
  phases = width.phases;
  pieces = width.pieces;
  position_rows = height.batch;
  position_columns = width.batch;
  input_positions = height.input_positions * width.input_positions;
  output_positions = depth.output_positions * height.output_positions * width.output_positions;
  std::vector<bool> written(output_positions);
  for (const AxisPlan::Link& z : depth.links) {
    for (const AxisPlan::Link& y : height.links) {
      for (const AxisPlan::Link& x : width.links) {
        const std::int64_t output = (z.output * height.output_positions + y.output) * width.output_positions + x.output;
        terms.push_back({(z.weights * height.weights + y.weights) * width.weights + x.weights, z.input,
                         pieces > 1 ? x.weights : 0, y.input * width.input_positions + x.input, output,
                         written[output]});
        written[output] = true;
      }
    }
  }
}

std::int64_t Tiling::source(int axis, std::int64_t tile, std::int64_t index) const {
  return geometry.source(axis, tiles[axis].origin + tile * tiles[axis].step + index * tiles[axis].gap);
}

}  // namespace ortnorm::cpu::conv
