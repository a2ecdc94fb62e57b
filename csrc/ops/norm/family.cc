#include "ops/norm/family.h"

#include <algorithm>

#include "ops/activation_rule.h"

namespace ortnorm {
namespace {

using Slots = std::vector<Slot>;
using Attributes = std::vector<Attribute>;

constexpr TypeVariable kAny = TypeVariable::kAny;
constexpr TypeVariable kData = TypeVariable::kData;
constexpr TypeVariable kSecond =
    TypeVariable::kSecond;  // of the scale where Y follows it, or of BatchNorm's statistics
constexpr Presence kOptional = Presence::kOptional;

Attribute integer(const char* name, Rule rule, std::int64_t fallback) { return {name, rule, fallback}; }

Slots statistics(TypeVariable type) {
  return {{"Mean", Out::kMean, type, kOptional}, {"InvStdDev", Out::kInvStdDev, type, kOptional}};
}

std::vector<Schema> schemas() {
  const auto scaled = [](TypeVariable type, Presence presence = Presence::kRequired) {
    return Slots{{"X", In::kX, kData}, {"scale", In::kScale, type, presence}};
  };
  const Slots affine = scaled(kAny) + Slots{{"bias", In::kBias, kAny}};
  const Slots batch = affine + Slots{{"mean", In::kMean, kSecond}, {"var", In::kVar, kSecond}};
  const Slots fused = fused_norm_slots();
  const Slots bias = {{"bias", In::kBias, kAny, kOptional}};
  const Slots norm = scaled(kAny, kOptional) + bias + fused;
  const Slots more = {{"more", In::kMore, kData, Presence::kVariadic}};
  const Slots skipped = affine + Slots{{"skip", In::kSkip, kData}, {"bias", In::kSkipBias, kData, kOptional}};

  const Slots y = {{"Y", Out::kY, kData}};
  const Slots y_as_scale = {{"Y", Out::kY, kSecond}};
  const Slots sum = {{"Sum", Out::kSum, kData, kOptional}};
  const Slots stashed = statistics(TypeVariable::kStash);
  const Slots running = {{"running_mean", Out::kRunningMean, kSecond, kOptional},
                         {"running_var", Out::kRunningVar, kSecond, kOptional}};

  const Attributes activation = {{"activation", kActivationRule, std::string("none")}};
  const Attributes common = Attributes{epsilon_attribute()} + activation + Attributes{{"alpha", kAnyReal, 0.01}};
  const Attributes channels = common + Attributes{integer("channels_last", kFlag, 0)};
  const Attributes groups = {num_groups_attribute()};
  const Attributes training = {{"momentum", kAnyReal, 0.9}, integer("training_mode", kFlag, 0)};
  const Attributes axis = {integer("axis", kAnyInteger, -1), integer("stash_type", kFloatType, 1)};
  const Attributes axes = common + axis + Attributes{integer("single_axis", kFlag, 0)};
  const Attributes epsilon = {{"epsilon", kAnyReal, 1e-5}};  // onnxruntime's own kernels take a negative one
  const Attributes contrib = epsilon + Attributes{{"groups", kPositiveInteger, std::nullopt, true}} + activation +
                             Attributes{integer("channels_last", kFlag, 1)};

  constexpr Dialect kOwn = Dialect::kOwn;
  constexpr Dialect kOnnx = Dialect::kOnnx;
  constexpr bool kMayReplace = true;
  return {
      {kOwn, "GroupNorm", Kind::kGroup, norm, y + sum, channels + groups},
      {kOwn, "ConcatGroupNorm", Kind::kGroup, norm + more, y + sum, channels + groups},
      {kOwn, "InstanceNorm", Kind::kInstance, norm, y + sum, channels},
      {kOwn, "LayerNorm", Kind::kLayer, norm, y + stashed + sum, axes},
      {kOwn, "RMSNorm", Kind::kRms, scaled(kSecond, kOptional) + bias + fused, y_as_scale + sum, axes},
      {kOwn, "BatchNorm", Kind::kBatch, batch + fused, y + running + sum, channels + training},
      {kOwn, "ConcatBatchNorm", Kind::kBatch, batch + fused + more, y + running + sum, channels + training},

      {kOnnx, "GroupNormalization", Kind::kGroup, affine, y, epsilon + groups, kMayReplace},
      {kOnnx, "InstanceNormalization", Kind::kInstance, affine, y, epsilon, kMayReplace},
      {kOnnx, "LayerNormalization", Kind::kLayer, scaled(kSecond) + Slots{{"B", In::kBias, kAny, kOptional}},
       y_as_scale + stashed, epsilon + axis},
      {kOnnx, "RMSNormalization", Kind::kRms, scaled(kSecond), y_as_scale, epsilon + axis, kMayReplace},
      // Before opset 14 it had `spatial`, and two more outputs with the batch's own statistics.
      {kOnnx, "BatchNormalization", Kind::kBatch, batch, y + running + statistics(kSecond),
       epsilon + training + Attributes{integer("spatial", kFlag, 1)}},
      {Dialect::kContrib, "GroupNorm", Kind::kGroup, affine, y, contrib},
      {Dialect::kContrib, "SkipGroupNorm", Kind::kGroup, skipped, y + sum, contrib},
  };
}

std::vector<Types> types(const Schema& schema, bool /*on_host*/) {
  const std::vector<DType> floats(std::begin(kFloatTypes), std::end(kFloatTypes));
  const std::vector<DType> stashes = schema.kind == Kind::kLayer ? floats : std::vector{DType::kFloat32};
  std::vector<Types> all;
  for (const DType data : floats) {
    std::vector<DType> seconds = {data};  // X's own type leads: it serves an absent scale
    for (const DType type : floats) {
      if (type != data && (y_follows_scale(schema) || schema.kind == Kind::kBatch)) seconds.push_back(type);
    }
    for (const DType second : seconds) {
      for (const DType stash : stashes) all.push_back({data, second, stash});
    }
  }
  return all;
}

bool in_place(const Schema& schema) { return !schema.variadic(); }

void infer_statistics(const Config& config, const Inference& node, Sizes shape) {
  if (config.kind() == Kind::kBatch) {
    for (Declared& mean : node.inputs(In::kMean)) {
      if (mean.shape.empty()) return;
      name_unknown_sizes(mean.shape);
      for (const Out role : {Out::kRunningMean, Out::kRunningVar, Out::kMean, Out::kInvStdDev}) {
        node.set(role, mean.type, mean.shape);
      }
    }
    return;
  }
  const auto rank = static_cast<std::int64_t>(shape.size());
  if (config.kind() != Kind::kLayer || config.axis < -rank || config.axis >= rank) return;
  const std::int64_t first = config.axis < 0 ? config.axis + rank : config.axis;
  std::fill(shape.begin() + first, config.axis_count == 1 ? shape.begin() + first + 1 : shape.end(), Size{1});
  node.set(Out::kMean, config.stash_type, shape);
  node.set(Out::kInvStdDev, config.stash_type, shape);
}

void infer(const Config& config, const Inference& node) {
  const std::optional<Sizes> shape = infer_sum(config, node);
  if (!shape) return;
  const DType type = node.inputs(In::kX).at(0).type;
  const std::vector<Declared> scale = node.inputs(In::kScale);
  node.set(Out::kY, y_follows_scale(*config.schema) && !scale.empty() ? scale[0].type : type,
           infer_widened(config, node, *shape));
  node.set(Out::kSum, type, *shape);
  infer_statistics(config, node, *shape);
}

void plan(const Config& config, Call& call, NormPlan& plan) {
  plan.config = config;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    plan.in.slot(config.schema->input(index).role.as<In>()) = call.input(index);
  }
  plan_norm(plan);
}

}  // namespace

const Family<Config, NormPlan> kNormFamily = {schemas, types, in_place, configure_norm, infer, plan};

std::vector<Slot> fused_norm_slots() {
  return {{"skip", In::kSkip, kData, kOptional},
          {"skip_bias", In::kSkipBias, kData, kOptional},
          {"mod_scale", In::kModScale, kAny, kOptional},
          {"mod_bias", In::kModBias, kAny, kOptional}};
}

Attribute epsilon_attribute() { return {"epsilon", kNonNegativeReal, 1e-5}; }
Attribute num_groups_attribute() { return {"num_groups", kPositiveInteger, std::nullopt, true}; }

Sizes infer_widened(const Config& config, const Inference& node, Sizes shape) {
  for (const In role : {In::kScale, In::kBias, In::kModScale, In::kModBias}) {
    for (const Declared& parameter : node.inputs(role)) {
      if (broadcasts(config, role) && parameter.shape.size() <= shape.size()) shape = broadcast(shape, parameter.shape);
    }
  }
  name_unknown_sizes(shape);
  return shape;
}

std::optional<Sizes> infer_sum(const Config& config, const Inference& node) {
  const std::vector<Declared> parts = node.inputs(In::kX) + node.inputs(In::kMore);
  Sizes shape = parts.at(0).shape;
  if (shape.empty()) return std::nullopt;
  for (auto part = parts.begin() + 1; part != parts.end(); ++part) {
    if (shape.size() < 2 || part->shape.size() != shape.size()) return std::nullopt;
    const std::size_t axis = config.channels_last ? shape.size() - 1 : 1;
    const bool known = shape[axis].known() && part->shape[axis].known();
    Size sum;
    if (known && __builtin_add_overflow(shape[axis].value, part->shape[axis].value, &sum.value)) return std::nullopt;
    shape[axis] = sum;
  }
  for (const Declared& addend : node.inputs(In::kSkip) + node.inputs(In::kSkipBias)) {
    if (config.schema->dialect == Dialect::kContrib) break;  // its addends never enlarge X
    if (addend.shape.empty()) return std::nullopt;
    shape = broadcast(shape, addend.shape);
  }
  name_unknown_sizes(shape);
  return shape;
}

}  // namespace ortnorm
