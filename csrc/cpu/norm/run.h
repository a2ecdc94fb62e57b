// The norm family's entry point on the CPU.
#pragma once

#include "cpu/norm/hook.h"
#include "cpu/norm/state.h"
#include "cpu/runtime/context.h"
#include "ops/norm/family.h"

namespace ortnorm::cpu {

void run_norm(const NormPlan& plan, const Outputs& outputs, const NormState& state, const Context& context);
void run_norm_with(const NormPlan& plan, Hooks hooks, const Outputs& outputs, const Context& context);

// A parameter may broadcast Y to a larger shape than the other outputs have (NormPlan::narrow). This writes those, and
// returns Y alone.
Outputs write_narrow_outputs(const NormPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cpu
