// The shape family's entry point on the CPU.
#pragma once

#include "cpu/runtime/context.h"
#include "ops/shape/family.h"

namespace ortnorm::cpu {

void run_shape(const ShapePlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cpu
