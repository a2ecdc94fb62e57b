// The tail family's entry point on the CPU.
#pragma once

#include "cpu/runtime/context.h"
#include "ops/tail/family.h"

namespace ortnorm::cpu {

void run_tail(const TailPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cpu
