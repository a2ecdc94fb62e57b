// For the algorithms that hold whole planes as vectors of channels, and sum no padding.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/conv/geometry.h"

namespace ortnorm::cpu::conv {

// Which input each tap of each output reads, axis by axis.
class Sources {
 public:
  explicit Sources(const Geometry& geometry);

  // An index into the input along that axis, or kPadding.
  std::int64_t at(int axis, std::int64_t tap, std::int64_t output) const {
    return tables_[axis][tap * outputs_[axis] + output];
  }

 private:
  std::array<std::int64_t, 3> outputs_{};
  std::array<std::vector<std::int64_t>, 3> tables_;
};

// The pairs of an output and a tap, along one axis, that read the input and not zeros of padding.
std::int64_t live_pairs(const Geometry& geometry, int axis);
inline double live_pairs(const Geometry& geometry) {
  return product_of(live_pairs(geometry, kDepth), live_pairs(geometry, kHeight), live_pairs(geometry, kWidth));
}

}  // namespace ortnorm::cpu::conv
