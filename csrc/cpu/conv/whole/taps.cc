#include "cpu/conv/whole/taps.h"

#include <algorithm>

namespace ortnorm::cpu::conv {

Pairs::Pairs(const Geometry& geometry, std::int64_t samples, Range outputs, std::int64_t lanes)
    : pairs_(std::min(static_cast<std::int64_t>(live_pairs(geometry)), geometry.taps() * outputs.count) * samples),
      begins_(geometry.taps() + 1) {
  const Axis& depth = geometry.axes[kDepth];
  const Axis& height = geometry.axes[kHeight];
  const Axis& width = geometry.axes[kWidth];
  const std::int64_t inputs = geometry.input_plane();
  const std::int64_t first_row = outputs.first / width.output;
  Pair* next = pairs_.data();
  std::int64_t* begin = begins_.data();
  const auto add_tap = [&](std::int64_t tap_z, std::int64_t tap_y, std::int64_t tap_x) {
    std::int64_t z = first_row / height.output;
    std::int64_t y = first_row % height.output;
    for (std::int64_t row = first_row * width.output; row < outputs.end(); row += width.output) {
      const std::int64_t from_z = source_of(geometry, kDepth, tap_z, z);
      const std::int64_t from_y = source_of(geometry, kHeight, tap_y, y);
      y = y + 1 < height.output ? y + 1 : 0;
      z += y == 0 ? 1 : 0;
      if (from_z == kPadding || from_y == kPadding) continue;
      for (std::int64_t at = std::max(row, outputs.first); at < std::min(row + width.output, outputs.end()); ++at) {
        const std::int64_t from_x = source_of(geometry, kWidth, tap_x, at - row);
        const std::int64_t from = (from_z * height.input + from_y) * width.input + from_x;
        for (std::int64_t sample = 0; from_x != kPadding && sample < samples; ++sample) {
          *next++ = {static_cast<std::int32_t>((sample * inputs + from) * lanes),
                     static_cast<std::int32_t>((sample * outputs.count + at - outputs.first) * lanes)};
        }
      }
    }
  };
  for (std::int64_t tap_z = 0; tap_z < depth.kernel; ++tap_z) {
    for (std::int64_t tap_y = 0; tap_y < height.kernel; ++tap_y) {
      for (std::int64_t tap_x = 0; tap_x < width.kernel; ++tap_x) {
        *begin++ = next - pairs_.data();
        add_tap(tap_z, tap_y, tap_x);
      }
    }
  }
  *begin = next - pairs_.data();
}

std::int64_t live_pairs(const Geometry& geometry, int axis) {
  const Axis& along = geometry.axes[axis];
  if (geometry.pad_mode != PadMode::kConstant || along.before + along.after == 0) return along.kernel * along.output;
  // The outputs at which a tap has not yet reached that element.
  const auto before = [&](std::int64_t tap, std::int64_t element) {
    const std::int64_t distance = element + along.before - tap * along.dilation;
    return std::min(ceil_div(std::max<std::int64_t>(distance, 0), along.stride), along.output);
  };
  std::int64_t pairs = 0;
  for (std::int64_t tap = 0; tap < along.kernel; ++tap)
    pairs += before(tap, along.input * along.upsample) - before(tap, 0);
  return pairs;
}

}  // namespace ortnorm::cpu::conv
