// The norm_conv family's entry point on the CPU. algorithm.h says how a convolution goes on from here.
#pragma once

#include "cpu/conv/layer.h"
#include "cpu/runtime/census.h"
#include "ops/norm_conv/family.h"

namespace ortnorm::cpu {

// Built once for a node.
struct ConvState {
  ConvState(const ConvConfig& config, const Node& node, const Context& context)
      : layer(config, node.constant(0), context), maps(config.norm, node) {}

  conv::LayerState layer;
  ConstantMaps maps;
  mutable Census census;
};

void run_norm_conv(const ConvPlan& plan, const Outputs& outputs, const ConvState& state, const Context& context);

}  // namespace ortnorm::cpu
