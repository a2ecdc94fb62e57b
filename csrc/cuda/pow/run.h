// The pow family's entry point on a CUDA device.
#pragma once

#include "cuda/runtime/device.h"
#include "ops/pow/family.h"

namespace ortnorm::cuda {

void run_pow(const PowPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cuda
