// The norm_conv family's entry point on the CPU.
#pragma once

#include <vector>

#include "cpu/runtime/context.h"
#include "ops/norm_conv/family.h"

namespace ortnorm::cpu {

// Built once for a node, and only read after that.
struct ConvState {
  ConvState(const ConvConfig& config, const Node& node, const Context& context);

  std::vector<float> weights;  // W in float32 if it is constant, and otherwise empty
};

void run_norm_conv(const ConvPlan& plan, const Outputs& outputs, const ConvState& state, const Context& context);

}  // namespace ortnorm::cpu
