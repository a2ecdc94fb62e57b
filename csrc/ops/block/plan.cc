#include "ops/block/plan.h"

#include <algorithm>

#include "core/error.h"

namespace ortnorm {
namespace {

Tensor pooled(Tensor x) {
  std::fill(x.shape.data() + 2, x.shape.data() + x.shape.rank(), 1);
  return x;
}

}  // namespace

void plan_block(const BlockConfig& config, Call& call, BlockPlan& plan) {
  const char* op = config.front().op();
  std::array<Tensor, kResidualSlot + 1> inputs;
  for (std::size_t slot = 0; slot < call.input_count(); ++slot) inputs.at(slot) = call.input(slot);
  const auto has = [&](Stage stage) { return inputs[weights_slot(stage)] || inputs[weights_slot(stage) + 1]; };
  const auto result_of = [&](Stage stage, const Tensor& x, const Tensor& gains = {}) -> Tensor {
    ConvPlan& its = plan.stages[stage].emplace();
    its.config = config[stage];
    its.norm.in.x = x;
    its.norm.in.mod_scale = gains;
    its.weights.tensor = inputs[weights_slot(stage)];
    its.bias = inputs[weights_slot(stage) + 1];
    if (stage == kProject) its.residual = inputs[kResidualSlot];
    if (const Dims& w = its.weights.tensor.shape; stage != kDepthwise && w.count(2, w.rank()) > 1) {
      fail(op, its.config.prefix, "W has shape ", w, ", but each spatial size must be 1");
    }
    plan_given_conv(its);
    return {x.type, nullptr, its.shape};
  };

  Tensor x = inputs[0];
  // A stage that the others need is planned even without weights, which refuses it.
  const bool gates = has(kSqueeze) || has(kExcite);
  if (has(kExpand)) x = result_of(kExpand, x);
  if (has(kDepthwise) || !has(kExpand) || gates) x = result_of(kDepthwise, x);
  plan.wide = x.shape;
  const Tensor gains = gates ? result_of(kExcite, result_of(kSqueeze, pooled(x))) : Tensor{};
  if (gates && gains.shape[1] != x.shape[1]) {
    fail(op, "excite_W has shape ", inputs[weights_slot(kExcite)].shape,
         ", but its axis 0 must match that of depthwise_W, ", x.shape[1]);
  }
  if (has(kProject) || !has(kExpand) || !has(kDepthwise) || gates || inputs[kResidualSlot])
    x = result_of(kProject, x, gains);
  plan.shape = x.shape;
  plan.type = x.type;
}

}  // namespace ortnorm
