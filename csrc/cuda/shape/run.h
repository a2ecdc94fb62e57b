// The shape family's entry point on a CUDA device.
#pragma once

#include "cuda/runtime/device.h"
#include "ops/shape/family.h"

namespace ortnorm::cuda {

void run_shape(const ShapePlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cuda
