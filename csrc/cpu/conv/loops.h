// Small loops over vectors of channels, for each instruction set. Counts and steps are in vectors.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"

namespace ortnorm::cpu::conv {

// In a table of the input's rows or columns: padding, which is zero.
inline constexpr std::int64_t kPadding = -1;

struct Loops {
  // Zeros in all but the first `kept` lanes.
  void (*zero_lanes_from)(float* vectors, std::int64_t count, std::int64_t kept);
  // to[i] = from[columns[i]]
  void (*gather)(const float* from, const std::int64_t* columns, std::int64_t count, float* to);
  // to[i * to_step] = from[i * from_step]
  void (*copy)(const float* from, std::int64_t from_step, std::int64_t count, float* to, std::int64_t to_step);
};

}  // namespace ortnorm::cpu::conv

namespace ortnorm::cpu {
ORTNORM_DECLARE_LOOPS(conv::Loops)
}
