// The attention family's entry point on the CPU.
#pragma once

#include "cpu/runtime/census.h"
#include "cpu/runtime/context.h"
#include "ops/attention/family.h"

namespace ortnorm::cpu {

// Built once for a node.
struct AttentionState {
  AttentionState(const AttentionConfig& /*config*/, const Node& /*node*/, const Context& /*context*/) {}

  mutable Census census;
};

void run_attention(const AttentionPlan& plan, const Outputs& outputs, const AttentionState& state,
                   const Context& context);

}  // namespace ortnorm::cpu
