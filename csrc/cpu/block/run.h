// InvertedResidual's entry point on the CPU.
#pragma once

#include <array>

#include "cpu/conv/layer.h"
#include "cpu/runtime/census.h"
#include "ops/block/family.h"

namespace ortnorm::cpu {

// Built once for a node.
struct BlockState {
  BlockState(const BlockConfig& config, const Node& node, const Context& context);

  std::array<conv::LayerState, kStages.size()> stages;
  mutable Census census;
};

void run_block(const BlockPlan& plan, const Outputs& outputs, const BlockState& state, const Context& context);

}  // namespace ortnorm::cpu
