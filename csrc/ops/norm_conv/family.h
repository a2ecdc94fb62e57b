// Convolutions that apply a norm as they load their input, and Conv, which has none.
#pragma once

#include "core/family.h"
#include "ops/norm_conv/plan.h"

namespace ortnorm {

extern const Family<ConvConfig, ConvPlan> kNormConvFamily;

}  // namespace ortnorm
