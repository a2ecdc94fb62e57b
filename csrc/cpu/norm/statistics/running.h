// The outputs of BatchNorm in training mode, other than Y.
#pragma once

#include "cpu/runtime/isa.h"
#include "ops/norm/moments.h"
#include "ops/norm/plan.h"

namespace ortnorm::cpu {

// `batch` has the moments of each channel.
void write_running_statistics(const NormPlan& plan, const Outputs& outputs, const Isa& isa, const Moments* batch);

}  // namespace ortnorm::cpu
