#include "ops/block/plan.h"

#include <algorithm>

#include "core/error.h"

namespace ortnorm {
namespace {

Tensor pooled(Tensor x) {
  std::fill(x.shape.data() + 2, x.shape.data() + x.shape.rank(), 1);
  return x;
}

// Returns its result.
Tensor plan_stage(BlockPlan& plan, Stage stage, const Tensor& x, const Tensor& gains = {}) {
  ConvPlan& its = plan.stages[stage].emplace();
  its.config = (*plan.config)[stage];
  its.norm.in.x = x;
  its.norm.in.mod_scale = gains;
  its.weights.tensor = plan.inputs[weights_slot(stage)];
  its.bias = plan.inputs[weights_slot(stage) + 1];
  if (stage == kProject) its.residual = plan.inputs[kResidualSlot];
  if (stage != kFilter && check_weights(its.config, its.weights.tensor).taps() != 1) {
    fail(its.config.op(), its.config.prefix, "W has shape ", its.weights.tensor.shape,
         ", but each spatial size must be 1");
  }
  plan_given_conv(its);
  return {x.type, nullptr, its.shape};
}

}  // namespace

void plan_stages(BlockPlan& plan) {
  const char* op = plan.config->front().op();
  const auto has = [&](Stage stage) {
    return plan.inputs[weights_slot(stage)] || plan.inputs[weights_slot(stage) + 1];
  };
  Tensor x = plan.inputs[0];
  if (x && x.type != DType::kFloat32) fail<InvalidType>(op, "X has type ", name_of(x.type), ", but it must be float32");
  const bool gates = has(kSqueeze) || has(kExcite);
  // A stage that others need is planned, and so refused, without its weights.
  if (has(kExpand)) x = plan_stage(plan, kExpand, x);
  if (has(kFilter) || !has(kExpand) || gates) x = plan_stage(plan, kFilter, x);
  plan.wide = x.shape;
  Tensor gains;
  if (gates) {
    gains = plan_stage(plan, kExcite, plan_stage(plan, kSqueeze, pooled(x)));
    if (gains.shape[1] != x.shape[1]) {
      fail(op, "excite_W has shape ", plan.inputs[weights_slot(kExcite)].shape,
           ", but its axis 0 must match that of depthwise_W, ", x.shape[1]);
    }
  }
  if (has(kProject) || !plan.stages[kExpand] || !plan.stages[kFilter] || gates || plan.inputs[kResidualSlot])
    x = plan_stage(plan, kProject, x, gains);
  plan.shape = x.shape;
}

}  // namespace ortnorm
