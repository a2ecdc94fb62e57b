// Finishing sums whose vectors run along the filters.
#pragma once

#include "cpu/conv/loops.h"
#include "cpu/gemm/target.h"
#include "cpu/simd/transpose.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// The last vector of places moves back over the one before.
inline void finish_blocks(const conv::BlockSums& given, const gemm::Target& target) {
  const conv::BlockSums s = given;  // a copy, which the stores below cannot alias
  const auto finish = [&](Index block, Index place, Index part) ORTNORM_LAMBDA {
    Floats rows[kFloats];
    const float* const from = s.sums + block * s.block_stride + place * s.place_stride;
    unrolled<kFloats>([&, step = opaque(s.place_stride)](auto i)
                          ORTNORM_LAMBDA { rows[i] = load(from + (part == 0 ? i() : least(i, part - 1)) * step); });
    transpose(rows);
    Floats sums[kFloats][1];
    unrolled<kFloats>([&](auto i) ORTNORM_LAMBDA { sums[i][0] = rows[i]; });
    const Index stride = opaque(target.stride);
    const float* const offsets = target.offsets + block * kFloats;
    finish_tile(
        sums, target, block * kFloats * stride + s.first + place, stride,
        [&](int j) ORTNORM_LAMBDA { return splat(offsets[j]); }, part);
  };
  for (Index block = 0; block < s.blocks; ++block) {
    if (s.places < kFloats) {
      finish(block, 0, s.places);
      continue;
    }
    for (Index place = 0; place < s.places; place += kFloats) finish(block, least(place, s.places - kFloats), 0);
  }
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
