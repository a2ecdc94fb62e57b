// Pow's loops for each instruction set.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"

namespace ortnorm::cpu {

// The scalar exponents that have a loop of their own.
enum class Power : std::uint8_t { kOne, kSquare, kCube, kFourth, kRoot, kInverseRoot, kInverse, kInverseSquare };

template <class C>
struct PowLoops {
  void (*power)(const void* x, Power power, void* y, std::int64_t count);
};

ORTNORM_DECLARE_LOOPS(ByType<PowLoops>)

}  // namespace ortnorm::cpu
