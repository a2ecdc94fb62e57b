// Convolutions that apply a norm as they load their input, and Conv, which has none.
#pragma once

#include "core/family.h"
#include "ops/norm_conv/plan.h"

namespace ortnorm {

// The convolution's result, from the shapes of Sum and W.
Sizes infer_product(const ConvConfig& config, Sizes shape, const Sizes& weights);

extern const Family<ConvConfig, ConvPlan> kNormConvFamily;

}  // namespace ortnorm
