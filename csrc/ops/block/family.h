// InvertedResidual: the convolutions of a MobileNet's block, whose wide tensors stay within the node.
#pragma once

#include "core/family.h"
#include "ops/block/plan.h"

namespace ortnorm {

extern const Family<BlockConfig, BlockPlan> kBlockFamily;

}  // namespace ortnorm
