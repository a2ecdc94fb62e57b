// The pool family's entry point on the CPU.
#pragma once

#include "cpu/runtime/context.h"
#include "ops/pool/family.h"

namespace ortnorm::cpu {

void run_pool(const PoolPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cpu
