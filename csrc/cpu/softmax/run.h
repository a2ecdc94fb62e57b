// The softmax family's entry point on the CPU.
#pragma once

#include "cpu/runtime/context.h"
#include "ops/softmax/family.h"

namespace ortnorm::cpu {

void run_softmax(const SoftmaxPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cpu
