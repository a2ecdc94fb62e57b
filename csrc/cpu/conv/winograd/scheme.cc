#include "cpu/conv/winograd/scheme.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kFewestStridedChannels = 16;  // With fewer, the transforms cost more than they save.
constexpr std::int64_t kWidestDilation = 32;         // A tile is this many times as long, and the last is partly empty.
constexpr std::int64_t kWidestSquareDilation = 18;   // With more, a phase of a usual plane is smaller than a tile.

// Eight positions give 9 - taps outputs.
Scheme row_scheme(std::int64_t taps) {
  constexpr Transform kShort[] = {Transform::k1x3, Transform::k1x4, Transform::k1x5};
  return {taps == 7 ? Transform::k1x7 : kShort[taps - 3], {1, 1, 1}, {9 - taps, taps, 8}};
}

std::optional<Scheme> scheme_for_1d(const Axis& axis) {
  if (axis.kernel < 3 || axis.dilation > kWidestDilation) return std::nullopt;
  const auto cost = [&](std::int64_t taps) {
    return static_cast<double>(ceil_div(axis.kernel, taps)) / static_cast<double>(9 - taps);
  };
  std::int64_t best = 3;
  for (const std::int64_t taps : {4, 5}) best = cost(taps) <= cost(best) ? taps : best;
  Scheme scheme = row_scheme(best);
  scheme.pieces = ceil_div(axis.kernel, best);
  scheme.phases = axis.dilation;
  return scheme;
}

}  // namespace

std::optional<Scheme> choose_scheme(const Geometry& geometry) {
  const Axis& height = geometry.axes[kHeight];
  const Axis& width = geometry.axes[kWidth];
  if (geometry.transposed || geometry.groups > 1) return std::nullopt;
  const auto is_strided = [](const Axis& axis) { return axis.kernel == 3 && axis.stride == 2 && axis.dilation == 1; };
  if (is_strided(height) && is_strided(width) && geometry.channels >= kFewestStridedChannels) {
    return Scheme{Transform::k3x3Strided, {5, 3, 11, 2}, {5, 3, 11, 2}};
  }
  if (width.stride != 1) return std::nullopt;
  if (geometry.spatial_axes == 1) return scheme_for_1d(width);
  const std::int64_t dilation = std::max(height.dilation, width.dilation);
  if (height.kernel == 3 && width.kernel == 3 && height.stride == 1 && dilation <= kWidestSquareDilation) {
    // Where a window's elements come in equal pairs, from the second on, one position is always zero.
    const auto is_doubled = [](const Axis& axis) { return axis.upsample % 2 == 0 && axis.before % 2 == 1; };
    if (dilation == 1 && is_doubled(height) && is_doubled(width) && geometry.pad_mode == PadMode::kConstant) {
      return Scheme{Transform::k3x3Doubled, {4, 3, 5}, {4, 3, 5}};
    }
    return Scheme{Transform::k3x3, {4, 3, 6}, {4, 3, 6}};
  }
  const bool has_one_other_axis = height.kernel == 1 || geometry.spatial_axes == 2;
  if (has_one_other_axis && width.dilation == 1 && (width.kernel == 3 || width.kernel == 5 || width.kernel == 7))
    return row_scheme(width.kernel);
  return std::nullopt;
}

}  // namespace ortnorm::cpu::conv
