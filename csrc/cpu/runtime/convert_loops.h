// Between a float type and its compute type C: double for float64, otherwise float.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"

namespace ortnorm::cpu {

template <class C>
struct ConvertLoops {
  void (*widen)(const void* x, C* y, std::int64_t count);
  void (*narrow)(const C* x, void* y, std::int64_t count);
};

ORTNORM_DECLARE_LOOPS(ByType<ConvertLoops>)

}  // namespace ortnorm::cpu
