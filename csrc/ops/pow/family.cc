#include "ops/pow/family.h"

#include "core/error.h"

namespace ortnorm {
namespace {

enum class Role : std::uint8_t { kBase, kExponent };

std::vector<Schema> schemas() {
  const std::vector<Slot> inputs = {{"X", Role::kBase, TypeVariable::kData},
                                    {"Y", Role::kExponent, TypeVariable::kAny}};
  const std::vector<Slot> outputs = {{"Z", {}, TypeVariable::kData}};
  return {{Dialect::kOwn, "Pow", {}, inputs, outputs, {}}, {Dialect::kOnnx, "Pow", {}, inputs, outputs, {}}};
}

std::vector<Types> types(const Schema& /*schema*/, bool /*on_host*/) {
  std::vector<Types> all;
  for (const DType type : kFloatTypes) all.push_back({type});
  return all + std::vector<Types>{{DType::kInt32}, {DType::kInt64}};
}

bool in_place(const Schema& /*schema*/) { return true; }

PowConfig configure(const Node& /*node*/) { return {}; }

void infer(const PowConfig& /*config*/, const Inference& node) {
  const Declared base = node.inputs(Role::kBase).at(0);
  const Declared exponent = node.inputs(Role::kExponent).at(0);
  if (!base.shape.empty() && !exponent.shape.empty()) node.set({}, base.type, broadcast(base.shape, exponent.shape));
}

void plan(const PowConfig& /*config*/, Call& call, PowPlan& plan) {
  if (call.input_count() > 0) plan.base = call.input(0);
  if (call.input_count() > 1) plan.exponent = call.input(1);
  const Tensor& base = plan.base;
  const Tensor& exponent = plan.exponent;
  if (!is_float(base.type) && base.type != DType::kInt32 && base.type != DType::kInt64) {
    fail<InvalidType>("Pow", "the base has type ", name_of(base.type), ", but it must be int32, int64 or a float type");
  }
  if (!is_float(exponent.type) && !is_integer(exponent.type)) {
    fail<InvalidType>("Pow", "the exponent has type ", name_of(exponent.type),
                      ", but it must be an integer or float type");
  }
  const std::optional<Dims> shape = broadcast(base.shape, exponent.shape);
  if (!shape) {
    fail("Pow", "the base has shape ", base.shape, " and the exponent ", exponent.shape, ", but they must broadcast");
  }
  check_size("Pow", *shape);
  plan.shape = *shape;
}

}  // namespace

const Family<PowConfig, PowPlan> kPowFamily = {schemas, types, in_place, configure, infer, plan};

}  // namespace ortnorm
