// GeneralNorm, QuantizedNorm and GlobalResponseNorm: norms with other deviations, and with more neighbours.
#pragma once

#include "core/family.h"
#include "ops/general_norm/plan.h"

namespace ortnorm {

extern const Family<GeneralConfig, GeneralPlan> kGeneralNormFamily;

}  // namespace ortnorm
