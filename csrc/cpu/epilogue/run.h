// The epilogue family's entry point on the CPU.
#pragma once

#include "cpu/runtime/context.h"
#include "ops/epilogue/family.h"

namespace ortnorm::cpu {

void run_epilogue(const EpiloguePlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cpu
