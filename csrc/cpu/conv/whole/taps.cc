#include "cpu/conv/whole/taps.h"

#include <algorithm>

namespace ortnorm::cpu::conv {

Sources::Sources(const Geometry& geometry) {
  for (const int axis : {kDepth, kHeight, kWidth}) {
    const Axis& along = geometry.axes[axis];
    outputs_[axis] = along.output;
    tables_[axis].reserve(along.kernel * along.output);
    for (std::int64_t tap = 0; tap < along.kernel; ++tap) {
      for (std::int64_t output = 0; output < along.output; ++output) {
        tables_[axis].push_back(geometry.source(axis, output * along.stride + tap * along.dilation - along.before));
      }
    }
  }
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
