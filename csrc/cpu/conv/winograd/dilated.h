// A dilated 3x3 convolution is plain ones on its phases: with a dilation of d, the outputs d apart read the inputs d
// apart. So the phases are copied out as samples of their own, padding included, and their results are interleaved.
#pragma once

#include "cpu/conv/algorithm.h"

namespace ortnorm::cpu::conv {

inline bool has_phases(const Geometry& geometry, const Scheme& scheme) {
  return scheme.down.taps > 1 && (geometry.axes[kHeight].dilation > 1 || geometry.axes[kWidth].dilation > 1);
}

// The plain convolution of all phases.
Geometry phases_of(const Geometry& geometry);

void run_by_phases(const Convolution& convolution, void (*run_plain)(const Convolution&));

}  // namespace ortnorm::cpu::conv
