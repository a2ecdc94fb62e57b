#include "ops/general_norm/family.h"

#include "ops/activation_rule.h"
#include "ops/norm/family.h"

namespace ortnorm {
namespace {

std::vector<Schema> schemas() {
  using Slots = std::vector<Slot>;
  using Attributes = std::vector<Attribute>;
  constexpr TypeVariable kAny = TypeVariable::kAny;
  constexpr TypeVariable kData = TypeVariable::kData;
  constexpr TypeVariable kSecond = TypeVariable::kSecond;
  constexpr Presence kOptional = Presence::kOptional;

  const Slots x = {{"X", In::kX, kData}};
  const Slots affine = {{"scale", In::kScale, kAny, kOptional}, {"bias", In::kBias, kAny, kOptional}};
  const Slots fused = fused_norm_slots();
  const Slots addends(fused.begin(), fused.begin() + 2);
  const Slots modulation(fused.begin() + 2, fused.end());
  const Slots given = {{"mean", In::kMean, kAny, kOptional}, {"var", In::kVar, kAny, kOptional}};
  const Slots input_slope = {{"input_slope", GeneralIn::kInputSlope, kAny, kOptional}};
  const Slots quantizers = {{"x_scale", GeneralIn::kXScale, kAny},
                            {"x_zero_point", GeneralIn::kXZeroPoint, kData},
                            {"y_scale", GeneralIn::kYScale, kAny},
                            {"y_zero_point", GeneralIn::kYZeroPoint, kSecond}};
  const Slots y = {{"Y", Out::kY, kData}};

  const Attributes head = {{"input_activation", kActivationRule, std::string("none")}, {"input_alpha", kAnyReal, 0.01}};
  const Attributes layout = {epsilon_attribute(), {"channels_last", kFlag, std::int64_t{0}}};
  const Attributes norm = layout + deviation_attributes() +
                          Attributes{sets_attribute(),
                                     {"axis", kAnyInteger, std::int64_t{-1}},
                                     {"axis_count", kNonNegativeInteger, std::int64_t{0}},
                                     {"num_groups", kPositiveInteger, std::int64_t{1}},
                                     {"activation", kActivationRule, std::string("none")},
                                     {"alpha", kAnyReal, 0.01}};
  return {
      {Dialect::kOwn, "GeneralNorm", Kind::kLayer, x + affine + fused + given + input_slope + epilogue_slots(),
       y + Slots{{"Sum", Out::kSum, kData, kOptional}}, norm + head + epilogue_attributes()},
      {Dialect::kOwn, "QuantizedNorm", Kind::kLayer, x + quantizers + affine + modulation + given,
       Slots{{"Y", Out::kY, kSecond}}, norm},
      {Dialect::kOwn, "GlobalResponseNorm", Kind::kResponse, x + affine + addends, y, layout + head},
  };
}

std::vector<Types> types(const Schema& schema, bool /*on_host*/) {
  std::vector<Types> all;
  if (schema.outputs[0].type == TypeVariable::kData) {
    for (const DType type : kFloatTypes) all.push_back({type});
    return all;
  }
  for (const DType x : {DType::kUInt8, DType::kInt8}) {
    for (const DType y : {DType::kUInt8, DType::kInt8}) all.push_back({x, y});
  }
  return all;
}

// The residual may be X itself, and a gate moves elements.
bool in_place(const Schema& /*schema*/) { return false; }

void infer(const GeneralConfig& config, const Inference& node) {
  const std::optional<Sizes> sum = infer_sum(config.norm, node);
  if (!sum) return;
  const std::optional<Sizes> shape = infer_epilogue(config.epilogue, node, infer_widened(config.norm, node, *sum));
  if (!shape) return;
  const DType type = node.inputs(In::kX).at(0).type;
  const std::vector<Declared> zero_point = node.inputs(GeneralIn::kYZeroPoint);
  node.set(Out::kY, zero_point.empty() ? type : zero_point[0].type, *shape);
  node.set(Out::kSum, type, *sum);
}

}  // namespace

const Family<GeneralConfig, GeneralPlan> kGeneralNormFamily = {schemas,           types, in_place,
                                                               configure_general, infer, plan_general};

}  // namespace ortnorm
