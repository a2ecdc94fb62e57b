// Divides the planar algorithm's outputs into boxes that suit the caches, and those into tasks.
//
// No choice here changes the order of a sum, so all may depend on the thread count.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/conv/planar/staging.h"

namespace ortnorm::cpu::conv {

class Boxes {
 public:
  Boxes(const Geometry& geometry, std::int64_t lanes, std::int64_t threads, bool rounds);

  Patch box(std::int64_t index) const;
  BoxShape largest() const;
  // Along which axes taps should share their staged segments.
  std::array<bool, 3> shares() const;

  std::int64_t count = 1;
  std::int64_t parts = 1;  // of the groups, or else of the filters: each is a task

 private:
  void divide(std::int64_t m);

  const Geometry& geometry_;
  std::int64_t lanes_;
  // Rows are cut at whole register tiles, and the last box takes what is left.
  std::int64_t unit_;
  std::int64_t units_;
  BoxShape cut_{};
};

}  // namespace ortnorm::cpu::conv
