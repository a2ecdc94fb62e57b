// For the algorithms that hold whole planes as vectors of channels, and sum no padding.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/conv/geometry.h"
#include "cpu/conv/whole/loops.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::conv {

// Which input each tap of each output reads, axis by axis.
class Sources {
 public:
  explicit Sources(const Geometry& geometry);

  // An index into the input along that axis, or kPadding.
  std::int64_t at(int axis, std::int64_t tap, std::int64_t output) const {
    return tables_[axis].data()[tap * outputs_[axis] + output];
  }

 private:
  std::array<std::int64_t, 3> outputs_{};
  std::array<Scratch<std::int64_t, 1024>, 3> tables_;
};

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
