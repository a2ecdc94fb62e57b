#include "ops/block/family.h"

#include <string>
#include <string_view>

#include "ops/activation_rule.h"
#include "ops/norm_conv/family.h"

namespace ortnorm {
namespace {

struct Names {
  const char* prefix;
  const char* weights;
  const char* bias;
  const char* activation;
  const char* alpha;
};

constexpr Names kNames[] = {{"expand_", "expand_W", "expand_B", "expand_activation", "expand_alpha"},
                            {"depthwise_", "depthwise_W", "depthwise_B", "depthwise_activation", "depthwise_alpha"},
                            {"squeeze_", "squeeze_W", "squeeze_B", "squeeze_activation", "squeeze_alpha"},
                            {"excite_", "excite_W", "excite_B", "excite_activation", "excite_alpha"},
                            {"project_", "project_W", "project_B", "project_activation", "project_alpha"}};

// A slot's role is its index.
enum class Role : std::uint8_t { kX };

std::vector<Schema> schemas() {
  constexpr TypeVariable kData = TypeVariable::kData;
  Schema schema{Dialect::kOwn, "InvertedResidual", Kind::kNone, {{"X", Role::kX, kData}}, {{"Y", Out::kY, kData}}, {}};
  const auto add = [&](const char* name) {
    schema.inputs.push_back({name, static_cast<Role>(schema.inputs.size()), kData, Presence::kOptional});
  };
  for (const Names& names : kNames) {
    add(names.weights);
    add(names.bias);
    schema.attributes.push_back({names.activation, kActivationRule, std::string("none")});
    schema.attributes.push_back({names.alpha, kAnyReal, 0.01});
  }
  add("residual");
  for (const Attribute& attribute : conv_attributes()) {
    const std::string_view name = attribute.name;
    if (name == "pads" || name == "strides" || name == "group" || name == "precision")
      schema.attributes.push_back(attribute);
  }
  return {schema};
}

std::vector<Types> types(const Schema& /*schema*/, bool /*on_host*/) { return {{DType::kFloat32}, {DType::kFloat16}}; }

bool in_place(const Schema& /*schema*/) { return false; }

BlockConfig configure(const Node& node) {
  const ConvConfig windowed = configure_conv(node);
  BlockConfig config;
  for (const Stage stage : kStages) {
    ConvConfig& its = config[stage] = windowed;
    if (stage != kDepthwise) {
      its.windows = {};
      its.listed_axes = 0;
      its.groups = 1;
    }
    const auto read = [&](std::size_t index) {
      return node.schema.attributes[2 * std::size_t{stage} + index].read(its.op(), node.attributes).value_or(0.0);
    };
    its.output_activation = activation_named(read(0));
    its.output_alpha = std::get<double>(read(1));
    its.prefix = kNames[stage].prefix;
  }
  return config;
}

void infer(const BlockConfig& config, const Inference& node) {
  auto [type, shape] = Declared(node.inputs(Role::kX).at(0));
  if (shape.size() < 3 || shape.size() > 2 + kMaxSpatialAxes) return;
  for (const Stage stage : {kExpand, kDepthwise, kProject}) {
    for (const Declared& weights : node.inputs(static_cast<Role>(weights_slot(stage)))) {
      if (weights.shape.size() != shape.size()) return;
      shape = infer_product(config[stage], shape, weights.shape);
    }
  }
  for (const Declared& residual : node.inputs(static_cast<Role>(kResidualSlot))) {
    if (residual.shape.empty() || residual.shape.size() > shape.size()) return;
    shape = broadcast(shape, residual.shape);
  }
  node.set(Out::kY, type, shape);
}

}  // namespace

const Family<BlockConfig, BlockPlan> kBlockFamily = {schemas, types, in_place, configure, infer, plan_block};

}  // namespace ortnorm
