// GlobalAveragePool's loops for each instruction set.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"

namespace ortnorm::cpu {

// The means of planes of `plane` elements each, which are `stride` apart.
struct PoolLoops {
  void (*float32)(const void* x, std::int64_t planes, std::int64_t plane, std::int64_t stride, void* y);
  void (*float16)(const void* x, std::int64_t planes, std::int64_t plane, std::int64_t stride, void* y);
};

ORTNORM_DECLARE_LOOPS(PoolLoops)

}  // namespace ortnorm::cpu
