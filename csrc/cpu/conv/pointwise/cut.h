// Divides a pointwise convolution into boxes of places that suit the caches, and into tasks.
//
// No choice here changes the order of a sum, so all may depend on the thread count.
#pragma once

#include <cstdint>

#include "cpu/conv/geometry.h"
#include "cpu/runtime/pool.h"

namespace ortnorm::cpu::conv {

// The vector multiply-adds of a pointwise or depthwise layer. Reading a vector of weights or storing one counts as
// several.
double effort_of(const Geometry& geometry, std::int64_t lanes);

class Cut {
 public:
  Cut(const Geometry& geometry, std::int64_t lanes, std::int64_t threads, bool rounds);

  // Calls f(sample, places, filters) for each box and each part of the filters.
  template <class F>
  void for_each(const Pool& pool, const F& f) const {
    const std::int64_t all = geometry_.samples * boxes;
    const auto run = [&](std::int64_t task) { f(task % all / boxes, places(task % boxes), filters(task / all)); };
    (is_shared_ ? pool : Pool{}).for_each(all * parts, run);
  }

  std::int64_t boxes;      // of a plane
  std::int64_t parts = 1;  // of the filters

 private:
  Range places(std::int64_t box) const;
  Range filters(std::int64_t part) const { return part_in_units(geometry_.filters, unit_, parts, part); }

  const Geometry& geometry_;
  // Planes are cut at whole strips or vectors, and the last box takes what is left.
  std::int64_t strip_;
  std::int64_t strips_;
  std::int64_t unit_;  // of filters
  bool is_shared_;
};

}  // namespace ortnorm::cpu::conv
