#include "ops/shape/family.h"

#include <algorithm>
#include <limits>

namespace ortnorm {
namespace {

std::vector<Schema> schemas() {
  const std::vector<Slot> inputs = {{"data", {}, TypeVariable::kData}};
  const std::vector<Slot> outputs = {{"shape", {}, TypeVariable::kSecond}};
  return {
      {Dialect::kOwn, "Shape", {}, inputs, outputs, {{"start", kAnyInteger, std::int64_t{0}}, {"end", kAnyInteger}}}};
}

std::vector<Types> types(const Schema& /*schema*/, bool on_host) {
  if (on_host) return {{DType::kUndefined, DType::kInt64}};
  // "Any type" would claim strings too, which cannot be copied to a device.
  constexpr auto kBool = static_cast<DType>(9);
  std::vector<Types> all;
  for (const DType type : kFloatTypes) all.push_back({type, DType::kInt64});
  for (const DType type : {DType::kUInt8, DType::kInt8, DType::kUInt16, DType::kInt16, DType::kUInt32, DType::kInt32,
                           DType::kUInt64, DType::kInt64, kBool}) {
    all.push_back({type, DType::kInt64});
  }
  return all;
}

bool in_place(const Schema& /*schema*/) { return false; }

ShapeConfig configure(const Node& node) {
  const auto bound = [&](std::size_t index) {
    const auto value = node.schema.attributes[index].read(node.schema.name, node.attributes);
    return value ? std::get<std::int64_t>(*value) : std::numeric_limits<std::int64_t>::max();
  };
  return {bound(0), bound(1)};
}

// Drops the axes that are not reported.
template <class Axes>
void slice(const ShapeConfig& config, Axes& axes) {
  const auto rank = static_cast<std::int64_t>(axes.size());
  const auto clamped = [rank](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  axes.resize(std::max(clamped(config.start), clamped(config.end)));
  axes.erase(axes.begin(), axes.begin() + clamped(config.start));
}

void infer(const ShapeConfig& config, const Inference& node) {
  Sizes axes = node.inputs({}).at(0).shape;
  if (axes.empty()) return;
  slice(config, axes);
  node.set({}, DType::kInt64, {{static_cast<std::int64_t>(axes.size())}});
}

void plan(const ShapeConfig& config, Call& call, ShapePlan& plan) {
  if (call.input_count() == 0) fail("Shape", "data is missing, but it is required");
  plan.sizes = call.input_sizes(0);
  slice(config, plan.sizes);
}

}  // namespace

const Family<ShapeConfig, ShapePlan> kShapeFamily = {schemas, types, in_place, configure, infer, plan};

}  // namespace ortnorm
