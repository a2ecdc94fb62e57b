// Choosing the instruction set.
#pragma once

#include <type_traits>
#include <vector>

#include "cpu/norm/loops.h"

namespace ortnorm::cpu {

// Those that this build has and this processor runs, best first.
std::vector<const Isa*> available_isas();

// The one that ORTNORM_ISA names at the time of the call, or else the best. Refuses one that is not available.
const Isa& select_isa();

// C must be the compute type of `type`.
template <class C>
const Kernels<C>& kernels_for(const Isa& isa, DType type) {
  if constexpr (std::is_same_v<C, double>) {
    return isa.float64;
  } else {
    if (type == DType::kFloat16) return isa.float16;
    return type == DType::kBFloat16 ? isa.bfloat16 : isa.float32;
  }
}

}  // namespace ortnorm::cpu
