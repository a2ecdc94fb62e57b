#include "ops/epilogue/plan.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "core/error.h"
#include "ops/activation_rule.h"

namespace ortnorm {
namespace {

constexpr const char* kNames[kEpilogueOperands] = {"slope",        "frequency",   "amplitude",
                                                   "output_scale", "output_bias", "residual"};

AttributeValue gate_name(const Given& given) {
  const std::string& name = given.text();
  const bool known =
      std::find(std::begin(kActivationNames), std::end(kActivationNames), name) != std::end(kActivationNames);
  if (name != "sigmoid" && name != "identity" && (!known || name == "leaky_relu")) {
    given.refuse("it must be none, sigmoid, identity, or an activation that has no alpha");
  }
  return given.value;
}

void assign_gate(EpilogueConfig& config, const std::string& name) {
  if (name == "none") return;
  config.gate = name == "sigmoid" ? Gate::kSigmoid : Gate::kActivation;
  if (name != "sigmoid" && name != "identity") config.activation = activation_named(name);
}

void check_one_step(const EpiloguePlan& plan) {
  const char* op = plan.config.op;
  if (static_cast<bool>(plan[EpilogueIn::kFrequency]) != static_cast<bool>(plan[EpilogueIn::kAmplitude])) {
    fail(op, plan[EpilogueIn::kFrequency] ? "amplitude" : "frequency",
         " is missing, but Snake needs frequency and amplitude");
  }
  const bool activates = plan.config.gate != Gate::kAbsent || plan.config.activation != Activation::kNone;
  if (int{activates} + int{static_cast<bool>(plan[EpilogueIn::kSlope])} +
          int{static_cast<bool>(plan[EpilogueIn::kFrequency])} >
      1) {
    fail(op, "it is given several of a gate or activation, a slope and a frequency, but at most one is allowed");
  }
}

void halve(EpiloguePlan& plan) {
  const EpilogueConfig& config = plan.config;
  const Dims& shape = plan.halved = plan.x.shape;
  if (config.gate == Gate::kAbsent) return;
  const int rank = shape.rank();
  const auto axis = static_cast<int>(config.gate_axis < 0 ? config.gate_axis + rank : config.gate_axis);
  if (config.gate_axis < -rank || config.gate_axis >= rank || shape[axis] % 2 != 0) {
    fail(config.op, "gate_axis is ", config.gate_axis, ", but it must be an axis of even size in X's shape, ", shape);
  }
  plan.halved[axis] /= 2;
  plan.half = plan.halved.count(axis, rank);
}

}  // namespace

bool EpiloguePlan::is_empty() const {
  const auto present = [](const Tensor& operand) { return static_cast<bool>(operand); };
  return config.gate == Gate::kAbsent && config.activation == Activation::kNone &&
         config.output_activation == Activation::kNone && std::none_of(operands.begin(), operands.end(), present) &&
         x_quantization.scale == nullptr && y_quantization.scale == nullptr;
}

std::vector<Slot> epilogue_slots() {
  std::vector<Slot> slots;
  slots.reserve(kEpilogueOperands);
  for (int index = 0; index < kEpilogueOperands; ++index) {
    const auto role = static_cast<EpilogueIn>(static_cast<int>(EpilogueIn::kSlope) + index);
    slots.push_back({kNames[index], role, TypeVariable::kAny, Presence::kOptional});
  }
  return slots;
}

std::vector<Attribute> epilogue_attributes() {
  return {{"gate", {AttributeType::kString, gate_name}, std::string("none")},
          {"gate_axis", kAnyInteger, std::int64_t{1}},
          {"gate_first", kFlag, std::int64_t{0}},
          {"scale_offset", kAnyReal, 0.0},
          {"output_activation", kActivationRule, std::string("none")},
          {"output_alpha", kAnyReal, 0.01}};
}

EpilogueConfig configure_epilogue(const Node& node) {
  EpilogueConfig config;
  config.op = node.schema.name;
  for (const Attribute& attribute : node.schema.attributes) {
    const std::optional<AttributeValue> value = attribute.read(config.op, node.attributes);
    if (!value) continue;
    const std::string_view name = attribute.name;
    if (name == "gate") assign_gate(config, std::get<std::string>(*value));
    if (name == "gate_axis") config.gate_axis = std::get<std::int64_t>(*value);
    if (name == "gate_first") config.gate_first = std::get<std::int64_t>(*value) != 0;
    if (name == "scale_offset") config.scale_offset = std::get<double>(*value);
    if (name == "output_activation") config.output_activation = activation_named(*value);
    if (name == "output_alpha") config.output_alpha = std::get<double>(*value);
  }
  return config;
}

void plan_epilogue(EpiloguePlan& plan) {
  const char* op = plan.config.op;
  check_one_step(plan);
  halve(plan);
  plan.shape = plan.halved;
  for (int index = 0; index < kEpilogueOperands; ++index) {
    const Tensor& operand = plan.operands[index];
    if (!operand) continue;
    if (!is_float(operand.type)) {
      fail<InvalidType>(op, kNames[index], " has type ", name_of(operand.type),
                        ", but it must be float32, float16, bfloat16 or float64");
    }
    const std::optional<Dims> joint = broadcast(plan.shape, operand.shape);
    if (!joint) {
      fail(op, kNames[index], " has shape ", operand.shape, ", but it must broadcast with the data's, ", plan.shape);
    }
    plan.shape = *joint;
  }
  check_size(op, plan.shape);
}

std::optional<Sizes> infer_epilogue(const EpilogueConfig& config, const Inference& node, Sizes shape) {
  if (config.gate != Gate::kAbsent) {
    const auto rank = static_cast<std::int64_t>(shape.size());
    if (config.gate_axis < -rank || config.gate_axis >= rank) return std::nullopt;
    Size& size = shape[config.gate_axis < 0 ? config.gate_axis + rank : config.gate_axis];
    size = size.known() ? Size{size.value / 2} : Size{};
  }
  for (const Slot& slot : epilogue_slots()) {
    for (const Declared& operand : node.inputs(slot.role)) {
      if (operand.shape.empty()) return std::nullopt;
      shape = broadcast(shape, operand.shape);
    }
  }
  name_unknown_sizes(shape);
  return shape;
}

}  // namespace ortnorm
