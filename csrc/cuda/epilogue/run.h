// The epilogue family's entry point on a CUDA device.
#pragma once

#include "cuda/runtime/device.h"
#include "ops/epilogue/family.h"

namespace ortnorm::cuda {

// Y may be X, if the plan keeps places.
void launch_epilogue(const EpiloguePlan& plan, void* y, const Context& context);

void run_epilogue(const EpiloguePlan& plan, const Outputs& outputs, const Context& context);

}  // namespace ortnorm::cuda
