#include "cpu/norm_conv/tiling.h"

#include <algorithm>
#include <limits>

#include "core/tensor.h"

namespace ortnorm::cpu::conv {
namespace {

// For one axis: the tap that takes an element of the window to an element of the tile.
struct Link {
  std::int64_t tap;
  std::int64_t input;
  std::int64_t output;
};

Tiles direct_tiles(const Axis& axis, std::vector<Link>& links) {
  for (std::int64_t tap = 0; tap < axis.kernel; ++tap) links.push_back({tap, tap, 0});
  return {1, axis.kernel, axis.dilation, -axis.before, axis.stride, axis.output};
}

// Input i reaches output i * stride + tap - pad. So a tile is `stride` outputs, and each tap serves one of them.
Tiles transposed_tiles(const Axis& axis, std::vector<Link>& links) {
  const std::int64_t outputs = std::min(axis.stride, axis.output);
  for (std::int64_t tap = axis.kernel - 1; tap >= 0; --tap) {
    const std::int64_t phase = ((tap - axis.before) % axis.stride + axis.stride) % axis.stride;
    if (phase < outputs) links.push_back({tap, (phase + axis.before - tap) / axis.stride, phase});
  }
  const std::int64_t origin = links.empty() ? 0 : links.front().input;
  for (Link& link : links) link.input -= origin;
  return {outputs, links.empty() ? 1 : links.back().input + 1, 1, origin, 1, ceil_div(axis.output, outputs)};
}

Tiles winograd_tiles(const Axis& axis, std::int64_t window, std::vector<Link>& links) {
  const std::int64_t outputs = window + 1 - axis.kernel;
  links.push_back({0, 0, 0});
  return {outputs, window, 1, -axis.before, outputs, ceil_div(axis.output, outputs)};
}

std::array<Tiles, 3> tiles_in_pieces(const Axis& axis, std::int64_t piece, std::vector<Link>& depth_links) {
  const std::int64_t pieces = ceil_div(axis.kernel, piece);
  const std::int64_t outputs = (9 - piece) * axis.dilation;
  const std::int64_t window = outputs + (pieces * piece - 1) * axis.dilation;
  depth_links.clear();
  for (std::int64_t index = 0; index < pieces; ++index) depth_links.push_back({index, index, 0});
  return {{{1, pieces, 1, 0, 1, 1},
           {1, 1, 1, 0, 1, axis.dilation},
           {outputs, window, 1, -axis.before, outputs, ceil_div(axis.output, outputs)}}};
}

}  // namespace

Tiling::Tiling(const Geometry& given) : geometry(given), pointwise(given.pointwise()) {
  auto& axes = geometry.axes;
  const Method method = geometry.method;
  if (pointwise) {
    axes[kWidth].input = axes[kWidth].output = axes[kDepth].input * axes[kHeight].input * axes[kWidth].input;
    axes[kDepth].input = axes[kDepth].output = axes[kHeight].input = axes[kHeight].output = 1;
  }
  const bool square = method == Method::k3x3 || method == Method::k3x3Doubled;
  std::vector<Link> links[3];
  for (const int index : {kDepth, kHeight, kWidth}) {
    if (in_pieces()) {
      links[index].push_back({0, 0, 0});
    } else if (winograd() && (index == kWidth || (index == kHeight && square))) {
      tiles[index] = winograd_tiles(axes[index], square ? 6 : 8, links[index]);
    } else {
      tiles[index] = (geometry.transposed ? transposed_tiles : direct_tiles)(axes[index], links[index]);
    }
  }
  if (in_pieces()) tiles = tiles_in_pieces(axes[kWidth], geometry.piece, links[kDepth]);
  if (winograd()) {
    columns = square ? (method == Method::k3x3Doubled ? 5 : 6) : 8;
    rows = square ? columns : 1;
    input_positions = output_positions = rows * columns;
  } else {
    input_positions = tiles[kHeight].window * tiles[kWidth].window;
    output_positions = tiles[kDepth].outputs * tiles[kHeight].outputs * tiles[kWidth].outputs;
  }
  const std::int64_t height_taps = winograd() ? 1 : axes[kHeight].kernel;
  const std::int64_t width_taps = winograd() ? 1 : axes[kWidth].kernel;
  std::vector<bool> written(output_positions);
  for (const Link& z : links[kDepth]) {
    for (const Link& y : links[kHeight]) {
      for (const Link& x : links[kWidth]) {
        const std::int64_t output = (z.output * tiles[kHeight].outputs + y.output) * tiles[kWidth].outputs + x.output;
        terms.push_back({(z.tap * height_taps + y.tap) * width_taps + x.tap, z.input,
                         y.input * tiles[kWidth].window + x.input, output, written[output]});
        written[output] = true;
      }
    }
  }
}

std::int64_t Tiling::source(int axis, std::int64_t tile, std::int64_t index) const {
  const Axis& along = geometry.axes[axis];
  const std::int64_t size = along.input * along.upsample;
  std::int64_t at = tiles[axis].origin + tile * tiles[axis].step + index * tiles[axis].gap;
  if (at < 0 || at >= size) {
    if (geometry.pad_mode == PadMode::kConstant || at >= size + along.after) return kPadding;
    if (geometry.pad_mode == PadMode::kReflect) {
      at = at < 0 ? -at : 2 * (size - 1) - at;
    } else if (geometry.pad_mode == PadMode::kEdge) {
      at = at < 0 ? 0 : size - 1;
    } else {
      at = (at % size + size) % size;
    }
  }
  return along.upsample == 1 ? at : at / along.upsample;
}

}  // namespace ortnorm::cpu::conv
