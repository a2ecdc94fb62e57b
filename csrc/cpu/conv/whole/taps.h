// For the algorithms that hold whole planes as vectors of channels, and sum no padding.
#pragma once

#include <cstdint>

#include "cpu/conv/geometry.h"
#include "cpu/conv/whole/loops.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::conv {

// The index into the input that a tap of an output reads along that axis, or kPadding.
inline std::int64_t source_of(const Geometry& geometry, int axis, std::int64_t tap, std::int64_t output) {
  const Axis& along = geometry.axes[axis];
  return geometry.source(axis, output * along.stride + tap * along.dilation - along.before);
}

// For those outputs of that many samples, tap by tap. A is [samples][input plane] vectors, and C [samples][outputs].
class Pairs {
 public:
  Pairs(const Geometry& geometry, std::int64_t samples, Range outputs, std::int64_t lanes);

  // A tap's pairs end where those of the next begin.
  const Pair* of(std::int64_t tap) const { return pairs_.data() + begins_.data()[tap]; }

 private:
  Scratch<Pair, 8192> pairs_;
  Scratch<std::int64_t, 1024> begins_;
};

// The pairs of an output and a tap, along one axis, that read the input and not zeros of padding.
std::int64_t live_pairs(const Geometry& geometry, int axis);
inline double live_pairs(const Geometry& geometry) {
  return product_of(live_pairs(geometry, kDepth), live_pairs(geometry, kHeight), live_pairs(geometry, kWidth));
}

}  // namespace ortnorm::cpu::conv
