#include "ops/matmul/family.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "core/choice.h"
#include "ops/activation_rule.h"
#include "ops/norm/family.h"
#include "ops/precision.h"

namespace ortnorm {
namespace {

// In the order of MatMulGate's enumerators.
constexpr const char* kGates[] = {"none", "sibling", "first_half", "second_half"};

std::vector<Schema> schemas() {
  using Slots = std::vector<Slot>;
  using Attributes = std::vector<Attribute>;
  constexpr TypeVariable kAny = TypeVariable::kAny;
  constexpr TypeVariable kData = TypeVariable::kData;
  constexpr Presence kOptional = Presence::kOptional;

  const Slots inputs = {{"X", In::kX, kData},
                        {"W", MatMulIn::kW, kAny},
                        {"B", MatMulIn::kB, kAny, kOptional},
                        {"W2", MatMulIn::kW2, kAny, kOptional},
                        {"B2", MatMulIn::kB2, kAny, kOptional},
                        {"W3", MatMulIn::kW3, kAny, kOptional},
                        {"B3", MatMulIn::kB3, kAny, kOptional},
                        {"output_scale", MatMulIn::kOutputScale, kAny, kOptional},
                        {"residual", MatMulIn::kResidual, kData, kOptional}};
  const Slots normed_inputs = inputs + Slots{{"scale", In::kScale, kAny, kOptional},
                                             {"bias", In::kBias, kAny, kOptional},
                                             {"skip", In::kSkip, kData, kOptional},
                                             {"skip_bias", In::kSkipBias, kData, kOptional}};
  const Slots outputs = {
      {"Y", Out::kY, kData}, {"Y2", MatMulOut::kY2, kData, kOptional}, {"Y3", MatMulOut::kY3, kData, kOptional}};
  const Slots normed_outputs =
      outputs + Slots{{"Sum", Out::kSum, kData, kOptional}, {"Normalized", MatMulOut::kNormalized, kData, kOptional}};
  const Attributes attributes = {{"transposed", kFlag, std::int64_t{0}},
                                 {"x_channels_first", kFlag, std::int64_t{0}},
                                 {"y_channels_first", kFlag, std::int64_t{0}},
                                 {"activation", kActivationRule, std::string("none")},
                                 {"alpha", kAnyReal, 0.01},
                                 Choice<kGates>::attribute("gate"),
                                 precision_attribute()};
  const Attributes normed = attributes + Attributes{epsilon_attribute()};
  return {{Dialect::kOwn, "MatMul", Kind::kNone, inputs, outputs, attributes},
          {Dialect::kOwn, "LayerNormMatMul", Kind::kLayer, normed_inputs, normed_outputs, normed},
          {Dialect::kOwn, "RMSNormMatMul", Kind::kRms, normed_inputs, normed_outputs, normed}};
}

std::vector<Types> types(const Schema& /*schema*/, bool /*on_host*/) { return {{DType::kFloat32}, {DType::kFloat16}}; }

bool in_place(const Schema& /*schema*/) { return false; }

MatMulConfig configure(const Node& node) {
  MatMulConfig config;
  config.norm = configure_norm(node);
  config.activation = std::exchange(config.norm.activation, Activation::kNone);
  config.alpha = config.norm.alpha;
  config.may_round = may_round(node);
  for (const Attribute& attribute : node.schema.attributes) {
    const std::string_view name = attribute.name;
    const std::optional<AttributeValue> value = attribute.read(config.op(), node.attributes);
    const bool is_set = value == AttributeValue{std::int64_t{1}};
    if (name == "transposed") config.transposed = is_set;
    if (name == "x_channels_first") config.x_channels_first = is_set;
    if (name == "y_channels_first") config.y_channels_first = is_set;
    if (value && name == "gate") config.gate = Choice<kGates>::value<MatMulGate>(*value);
  }
  return config;
}

void infer(const MatMulConfig& config, const Inference& node) {
  std::optional<Sizes> sum = infer_sum(config.norm, node);
  if (!sum || (sum->size() < 3 && (config.x_channels_first || config.y_channels_first))) return;
  if (config.x_channels_first) std::rotate(sum->begin() + 1, sum->begin() + 2, sum->end());
  const DType type = node.inputs(In::kX).at(0).type;
  node.set(Out::kSum, type, *sum);
  node.set(MatMulOut::kNormalized, type, *sum);
  const std::pair<MatMulIn, Code> products[] = {
      {MatMulIn::kW, Out::kY}, {MatMulIn::kW2, MatMulOut::kY2}, {MatMulIn::kW3, MatMulOut::kY3}};
  for (const auto& [input, output] : products) {
    const std::vector<Declared> weights = node.inputs(input);
    if (weights.empty() || weights[0].shape.size() != 2) continue;
    Sizes shape = *sum;
    shape.back() = weights[0].shape[config.transposed ? 0 : 1];
    if (output == Out::kY) {
      if (config.halves()) shape.back() = shape.back().known() ? Size{shape.back().value / 2} : Size{};
      if (config.y_channels_first) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
      for (const Declared& residual : node.inputs(MatMulIn::kResidual)) {
        if (residual.shape.empty() || residual.shape.size() > shape.size()) return;
        shape = broadcast(shape, residual.shape);
      }
    }
    node.set(output, type, shape);
  }
}

}  // namespace

const Family<MatMulConfig, MatMulPlan> kMatMulFamily = {schemas, types, in_place, configure, infer, plan_matmul};

}  // namespace ortnorm
