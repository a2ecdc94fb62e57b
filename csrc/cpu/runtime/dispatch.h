// Choosing the instruction set.
#pragma once

#include <type_traits>
#include <vector>

#include "core/types.h"
#include "cpu/runtime/isa.h"

namespace ortnorm::cpu {

// Those that this build has and this processor runs, best first.
std::vector<const Isa*> available_isas();

// The one that ORTNORM_ISA names at the time of the call, or else the best. Refuses one that is not available.
const Isa& select_isa();

// Whether a loop that reads x and writes y around the cache should go backwards through small blocks. On Intel's
// processors a load waits for an earlier store whose address has the same low 12 bits, and those stores are slow to
// finish: the loop takes twice as long where y is just ahead of x in those bits, as after two allocations in a row.
// AMD's are slower backwards.
bool streams_backwards(const void* x, const void* y);

template <class Loops>
const Loops& loops_for([[maybe_unused]] const Isa& isa) {
#if defined(ORTNORM_WITH_AVX512)
  if (isa.id == IsaId::avx512) return compiled_loops<Loops, IsaId::avx512>();
#endif
#if defined(ORTNORM_WITH_AVX2)
  if (isa.id == IsaId::avx2) return compiled_loops<Loops, IsaId::avx2>();
#endif
  return compiled_loops<Loops, IsaId::baseline>();
}

// From a ByType table. C must be the compute type of `type`.
template <template <class> class Loops, class C>
const Loops<C>& loops_for(const Isa& isa, DType type) {
  const auto& all = loops_for<ByType<Loops>>(isa);
  if constexpr (std::is_same_v<C, double>) {
    return all.float64;
  } else {
    if (type == DType::kFloat16) return all.float16;
    return type == DType::kBFloat16 ? all.bfloat16 : all.float32;
  }
}

}  // namespace ortnorm::cpu
