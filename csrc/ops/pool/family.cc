#include "ops/pool/family.h"

#include <algorithm>

#include "core/error.h"

namespace ortnorm {
namespace {

constexpr const char* kOp = "GlobalAveragePool";

std::vector<Schema> schemas() {
  return {{Dialect::kOwn, kOp, {}, {{"X", {}, TypeVariable::kData}}, {{"Y", {}, TypeVariable::kData}}, {}}};
}

std::vector<Types> types(const Schema& /*schema*/, bool /*on_host*/) { return {{DType::kFloat32}, {DType::kFloat16}}; }

bool in_place(const Schema& /*schema*/) { return false; }

PoolConfig configure(const Node& /*node*/) { return {}; }

void infer(const PoolConfig& /*config*/, const Inference& node) {
  Declared x = node.inputs({}).at(0);
  if (x.shape.size() < 3) return;
  std::fill(x.shape.begin() + 2, x.shape.end(), Size{1});
  node.set({}, x.type, x.shape);
}

void plan(const PoolConfig& /*config*/, Call& call, PoolPlan& plan) {
  if (call.input_count() > 0) plan.x = call.input(0);
  if (plan.x.type != DType::kFloat32 && plan.x.type != DType::kFloat16) {
    fail<InvalidType>(kOp, "X has type ", name_of(plan.x.type), ", but it must be float32 or float16");
  }
  if (plan.x.shape.rank() < 3) fail(kOp, "X has shape ", plan.x.shape, ", but its rank must be at least 3");
  plan.shape = Dims::ones(plan.x.shape.rank());
  std::copy_n(plan.x.shape.begin(), 2, plan.shape.data());
  check_size(kOp, plan.shape);
}

}  // namespace

const Family<PoolConfig, PoolPlan> kPoolFamily = {schemas, types, in_place, configure, infer, plan};

}  // namespace ortnorm
