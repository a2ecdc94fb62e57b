// The general_norm family's entry point on a CUDA device.
#pragma once

#include "cuda/runtime/device.h"
#include "ops/general_norm/family.h"

namespace ortnorm::cuda {

void run_general_norm(const GeneralPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cuda
