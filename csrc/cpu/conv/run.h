// The norm_conv family's entry point on the CPU. algorithm.h says how a convolution goes on from here.
#pragma once

#include <optional>

#include "cpu/conv/algorithm.h"
#include "cpu/runtime/census.h"
#include "cpu/runtime/context.h"
#include "ops/norm_conv/family.h"

namespace ortnorm::cpu {

// Built once for a node.
struct ConvState {
  ConvState(const ConvConfig& config, const Node& node, const Context& context);

  std::optional<conv::Weights> weights;  // if W is constant
  conv::Chooser chooser;
  mutable Census census;
};

void run_norm_conv(const ConvPlan& plan, const Outputs& outputs, const ConvState& state, const Context& context);

}  // namespace ortnorm::cpu
