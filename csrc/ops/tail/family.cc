#include "ops/tail/family.h"

#include "core/error.h"

namespace ortnorm {
namespace {

std::vector<Schema> schemas() {
  const std::vector<Slot> x = {{"X", {}, TypeVariable::kData}};
  return {{Dialect::kOwn, "Activation", {}, x + tail_slots(), {{"Y", {}, TypeVariable::kData}}, tail_attributes()}};
}

std::vector<Types> types(const Schema& /*schema*/, bool /*on_host*/) {
  std::vector<Types> all;
  for (const DType type : kFloatTypes) all.push_back({type});
  return all;
}

// With a gate, an element of Y is not where its inputs are.
bool in_place(const Schema& /*schema*/) { return false; }

void infer(const TailConfig& config, const Inference& node) {
  const Declared x = node.inputs({}).at(0);
  if (x.shape.empty()) return;
  if (const auto shape = infer_tail(config, node, x.shape)) node.set({}, x.type, *shape);
}

void plan(const TailConfig& config, Call& call, TailPlan& plan) {
  plan.config = config;
  for (std::size_t index = 0; index < call.input_count() && index <= kTailOperands; ++index) {
    (index == 0 ? plan.x : plan.operands[index - 1]) = call.input(index);
  }
  if (!is_float(plan.x.type)) {
    fail<InvalidType>(config.op, "X has type ", name_of(plan.x.type),
                      ", but it must be float32, float16, bfloat16 or float64");
  }
  plan.y_type = plan.x.type;
  plan_tail(plan);
}

}  // namespace

const Family<TailConfig, TailPlan> kTailFamily = {schemas, types, in_place, configure_tail, infer, plan};

}  // namespace ortnorm
