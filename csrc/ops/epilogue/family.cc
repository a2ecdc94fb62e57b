#include "ops/epilogue/family.h"

#include "core/error.h"

namespace ortnorm {
namespace {

std::vector<Schema> schemas() {
  const std::vector<Slot> x = {{"X", {}, TypeVariable::kData}};
  return {
      {Dialect::kOwn, "Activation", {}, x + epilogue_slots(), {{"Y", {}, TypeVariable::kData}}, epilogue_attributes()}};
}

std::vector<Types> types(const Schema& /*schema*/, bool /*on_host*/) {
  std::vector<Types> all;
  for (const DType type : kFloatTypes) all.push_back({type});
  return all;
}

// With a gate, an element of Y is not where its inputs are.
bool in_place(const Schema& /*schema*/) { return false; }

void infer(const EpilogueConfig& config, const Inference& node) {
  const Declared x = node.inputs({}).at(0);
  if (x.shape.empty()) return;
  if (const auto shape = infer_epilogue(config, node, x.shape)) node.set({}, x.type, *shape);
}

void plan(const EpilogueConfig& config, Call& call, EpiloguePlan& plan) {
  plan.config = config;
  for (std::size_t index = 0; index < call.input_count() && index <= kEpilogueOperands; ++index) {
    (index == 0 ? plan.x : plan.operands[index - 1]) = call.input(index);
  }
  if (!is_float(plan.x.type)) {
    fail<InvalidType>(config.op, "X has type ", name_of(plan.x.type),
                      ", but it must be float32, float16, bfloat16 or float64");
  }
  plan.y_type = plan.x.type;
  plan_epilogue(plan);
}

}  // namespace

const Family<EpilogueConfig, EpiloguePlan> kEpilogueFamily = {schemas, types, in_place, configure_epilogue,
                                                              infer,   plan};

}  // namespace ortnorm
