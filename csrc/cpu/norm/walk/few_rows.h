// A decoding step's layer or RMS norm. Setting up a walk would take as long as its row does.
#pragma once

#include "cpu/norm/state.h"
#include "ops/norm/plan.h"

namespace ortnorm::cpu {

// Gives the bits of walk_contiguous. False, with nothing written, unless the call is a few plain rows and their
// weights.
bool run_few_rows(const NormPlan& plan, const Outputs& outputs, const NormState& state, const Isa& isa);

}  // namespace ortnorm::cpu
