// The matmul family's entry point on the CPU.
#pragma once

#include "cpu/matmul/weights.h"
#include "cpu/runtime/census.h"
#include "cpu/runtime/context.h"
#include "ops/matmul/family.h"

namespace ortnorm::cpu {

// Built once for a node.
struct MatMulState {
  MatMulState(const MatMulConfig& config, const Node& node, const Context& context)
      : weights(config, node, context.isa) {}

  matmul::PackedWeights weights;
  mutable Census census;
};

void run_matmul(const MatMulPlan& plan, const Outputs& outputs, const MatMulState& state, const Context& context);

}  // namespace ortnorm::cpu
