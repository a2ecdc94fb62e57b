// The norm family's entry point on a CUDA device.
#pragma once

#include "cuda/runtime/device.h"
#include "ops/norm/family.h"

namespace ortnorm::cuda {

void run_norm(const NormPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cuda
