// The norm family's entry point on the CPU.
#pragma once

#include "cpu/runtime/context.h"
#include "ops/norm/family.h"

namespace ortnorm::cpu {

void run_norm(const NormPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cpu
