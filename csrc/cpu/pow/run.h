// The pow family's entry point on the CPU.
#pragma once

#include "cpu/runtime/context.h"
#include "ops/pow/family.h"

namespace ortnorm::cpu {

void run_pow(const PowPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cpu
