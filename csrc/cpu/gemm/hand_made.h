// Telling weights that were made by hand, on whose exact sums a model may rely, from trained ones.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "cpu/gemm/strips.h"

namespace ortnorm::cpu::gemm {

inline constexpr float kShortRange = 256;

// The value of the lowest bit that is set in x, which is finite and not zero.
inline float lowest_bit(float x) {
  const std::uint32_t bits = bit_cast<std::uint32_t>(x) & 0x7FFFFFFF;
  return bit_cast<float>(bits) - ((bits & 0x7FFFFF) == 0 ? 0 : bit_cast<float>(bits & (bits - 1)));
}

// Whether weight(0) to weight(count - 1) are whole numbers, or small ones times a power of two. It stops at the first
// that refute it, so trained weights are hardly read.
template <class Weight>
bool is_integer_like(std::int64_t count, const Weight& weight) {
  float largest = 0;
  float unit = HUGE_VALF;
  for (std::int64_t index = 0; index < count; ++index) {
    const float w = weight(index);
    largest = std::max(largest, std::fabs(w));
    if (w != 0) unit = std::min(unit, lowest_bit(w));
    if (!(unit >= 1 || largest <= kShortRange * unit)) return false;
  }
  return true;
}

// Whether a column is integer-like or of one sign, as a selection, a sum or a bank of filters is, and is not all but 0.
// Weights that differ and are all below 0 do not count as of one sign.
bool has_hand_made_column(const Matrix& weights);

}  // namespace ortnorm::cpu::gemm
