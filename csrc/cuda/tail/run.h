// The tail family's entry point on a CUDA device.
#pragma once

#include "cuda/runtime/device.h"
#include "ops/tail/family.h"

namespace ortnorm::cuda {

// Y may be X, if the plan keeps places.
void launch_tail(const TailPlan& plan, void* y, const Context& context);

void run_tail(const TailPlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cuda
