// Finishing sums whose vectors run along the filters.
#pragma once

#include "cpu/gemm/target.h"
#include "cpu/simd/transpose.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// From [places][`pitch`] sums to a target whose rows are the filters, from its place `first` on. The filters are whole
// vectors, and so many places can be read.
inline void finish_transposed(const float* c, Index pitch, Index places, Index filters, const gemm::Target& target,
                              Index first) {
  for (Index filter = 0; filter < filters; filter += kFloats) {
    const float* const offsets = target.offsets + filter;
    for (Index place = 0; place < places; place += kFloats) {
      Floats rows[kFloats];
      const float* const from = c + place * pitch + filter;
      unrolled<kFloats>([&, step = opaque(pitch)](auto i) ORTNORM_LAMBDA { rows[i] = load(from + i * step); });
      transpose(rows);
      Floats sums[kFloats][1];
      unrolled<kFloats>([&](auto i) ORTNORM_LAMBDA { sums[i][0] = rows[i]; });
      const Index stride = opaque(target.stride);
      finish_tile(
          sums, target, filter * stride + first + place, stride,
          [&](int j) ORTNORM_LAMBDA { return splat(offsets[j]); }, place + kFloats <= places ? 0 : places - place);
    }
  }
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
