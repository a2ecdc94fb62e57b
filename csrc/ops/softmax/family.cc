#include "ops/softmax/family.h"

#include "core/error.h"

namespace ortnorm {
namespace {

constexpr const char* kOp = "Softmax";

std::vector<Schema> schemas() {
  return {{Dialect::kOwn,
           kOp,
           {},
           {{"X", {}, TypeVariable::kData}},
           {{"Y", {}, TypeVariable::kData}},
           {{"axis", kAnyInteger, std::int64_t{-1}}}}};
}

std::vector<Types> types(const Schema& /*schema*/, bool /*on_host*/) { return {{DType::kFloat32}, {DType::kFloat16}}; }

bool in_place(const Schema& /*schema*/) { return false; }

SoftmaxConfig configure(const Node& node) {
  return {std::get<std::int64_t>(node.schema.attributes[0].read(kOp, node.attributes).value_or(std::int64_t{-1}))};
}

void infer(const SoftmaxConfig& /*config*/, const Inference& node) {
  const Declared x = node.inputs({}).at(0);
  if (!x.shape.empty()) node.set({}, x.type, x.shape);
}

void plan(const SoftmaxConfig& config, Call& call, SoftmaxPlan& plan) {
  if (call.input_count() > 0) plan.x = call.input(0);
  if (plan.x.type != DType::kFloat32 && plan.x.type != DType::kFloat16) {
    fail<InvalidType>(kOp, "X has type ", name_of(plan.x.type), ", but it must be float32 or float16");
  }
  const Dims& shape = plan.x.shape;
  const int rank = shape.rank();
  if (config.axis < -rank || config.axis >= rank) {
    fail(kOp, "axis is ", config.axis, ", but for X of shape ", shape, " it must be in [", -rank, ", ", rank - 1, "]");
  }
  const auto axis = static_cast<int>(config.axis < 0 ? config.axis + rank : config.axis);
  plan.outer = shape.count(0, axis);
  plan.middle = shape[axis];
  plan.inner = shape.count(axis + 1, rank);
}

}  // namespace

const Family<SoftmaxConfig, SoftmaxPlan> kSoftmaxFamily = {schemas, types, in_place, configure, infer, plan};

}  // namespace ortnorm
