// The op Activation: a tail with no norm before it.
#pragma once

#include "core/family.h"
#include "ops/tail/plan.h"

namespace ortnorm {

extern const Family<TailConfig, TailPlan> kTailFamily;

}  // namespace ortnorm
