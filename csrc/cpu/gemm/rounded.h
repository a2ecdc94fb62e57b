// Choosing fast precision, and sizing its operands.
#pragma once

#include <algorithm>

#include "core/tensor.h"
#include "cpu/gemm/rounding.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::gemm {

// With a smaller K or N, rounding the data costs what it saves.
inline constexpr std::int64_t kLeastRounded = 32;

inline bool has_vnni(const Isa& isa) { return isa.id == IsaId::avx512 ? kHasAvx512Vnni : kHasAvxVnni; }

// The peak of int16 multiply-adds over that of float32 ones. Without VNNI each takes an addition too, which AVX-512
// does on the same two ports that multiply.
inline constexpr double kVnniPeak = 2;
inline constexpr double kAvx2Peak = 1.5;
inline double rounded_peak(const Isa& isa) {
  return has_vnni(isa) ? kVnniPeak : isa.id == IsaId::avx2 && kHasTwoIntegerMultipliers ? kAvx2Peak : 1;
}

// Null if this instruction set has none.
inline const RoundingKernels* rounding_for(const Isa& isa) {
  const auto& all = loops_for<AllRoundingKernels>(isa);
  return has_vnni(isa) ? all.vnni : all.plain;
}

// The blocks are as equal as they can be.
inline RoundedDepth rounded_depth(std::int64_t k, std::int64_t longest = kLongestRounded) {
  const std::int64_t words = ceil_div(k, 2);
  const std::int64_t block = ceil_div(ceil_div(words, ceil_div(k, longest)), 16) * 16;
  return {words, block, ceil_div(words, block)};
}

inline std::int64_t row_stride(const RoundedDepth& depth) { return staggered(depth.words + depth.blocks + 16); }

// In rows of a strip's width.
inline std::int64_t panel_rows(const RoundedDepth& depth) { return depth.words + depth.blocks; }

}  // namespace ortnorm::cpu::gemm
