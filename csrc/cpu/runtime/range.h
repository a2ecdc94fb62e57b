// Ranges of indices, and sharing them out.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/tensor.h"

namespace ortnorm::cpu {

struct Range {
  std::int64_t first;
  std::int64_t count;

  std::int64_t end() const { return first + count; }
};

// Part `index` of `parts` nearly equal ones.
inline Range part_of(std::int64_t count, std::int64_t parts, std::int64_t index) {
  const std::int64_t size = count / parts;
  const std::int64_t larger = count % parts;
  return {index * size + std::min(index, larger), size + (index < larger ? 1 : 0)};
}

// The same, cut at whole units. The last of those may be short.
inline Range part_in_units(std::int64_t count, std::int64_t unit, std::int64_t parts, std::int64_t index) {
  const Range units = part_of(ceil_div(count, unit), parts, index);
  return {units.first * unit, std::min(units.end() * unit, count) - units.first * unit};
}

// Whether that many equal tasks keep nine tenths of the threads busy.
inline bool balanced(std::int64_t tasks, std::int64_t threads) {
  return tasks * 10 >= ceil_div(tasks, threads) * threads * 9;
}

}  // namespace ortnorm::cpu
