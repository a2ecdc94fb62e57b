// The op Activation: an epilogue with no norm before it.
#pragma once

#include "core/family.h"
#include "ops/epilogue/plan.h"

namespace ortnorm {

extern const Family<EpilogueConfig, EpiloguePlan> kEpilogueFamily;

}  // namespace ortnorm
