// The general_norm family's entry point on the CPU.
#pragma once

#include "cpu/runtime/context.h"
#include "ops/general_norm/family.h"

namespace ortnorm::cpu {

void run_general_norm(const GeneralPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cpu
