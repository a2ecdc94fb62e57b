// Pow's loops for each instruction set.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"

namespace ortnorm::cpu {

// The scalar exponents that have a loop of their own.
enum class Power : std::uint8_t { kOne, kSquare, kCube, kFourth, kRoot, kInverseRoot, kInverse, kInverseSquare };

// Bases, which become their powers, and the exponent of each.
struct PowBlock {
  static constexpr std::int64_t kSize = 256;
  alignas(64) float values[kSize];
  alignas(64) double exponents[kSize];
};

template <class C>
struct PowLoops {
  void (*power)(const void* x, Power power, void* y, std::int64_t count);
  // The first `count` entries; it may overwrite the others. The same for every type.
  void (*general_power)(PowBlock& block, std::int64_t count);
};

ORTNORM_DECLARE_LOOPS(ByType<PowLoops>)

}  // namespace ortnorm::cpu
