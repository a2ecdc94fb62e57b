// The global response norm.
#pragma once

#include "cuda/runtime/device.h"
#include "ops/norm/plan.h"

namespace ortnorm::cuda {

// The plan has no addends, and is not empty.
void run_response(const NormPlan& plan, void* y, const Context& context);

}  // namespace ortnorm::cuda
