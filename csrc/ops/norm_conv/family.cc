#include "ops/norm_conv/family.h"

#include "ops/norm/family.h"

namespace ortnorm {
namespace {

std::vector<Schema> schemas() {
  using Slots = std::vector<Slot>;
  using Attributes = std::vector<Attribute>;
  constexpr TypeVariable kAny = TypeVariable::kAny;
  constexpr TypeVariable kData = TypeVariable::kData;
  constexpr Presence kOptional = Presence::kOptional;

  const Slots conv = {{"W", ConvIn::kWeights, kData},
                      {"B", ConvIn::kBias, kData, kOptional},
                      {"embedding", ConvIn::kEmbedding, kData, kOptional},
                      {"residual", ConvIn::kResidual, kData, kOptional}};
  const auto affine = [&](Presence presence) {
    return conv + Slots{{"scale", In::kScale, kAny, presence}, {"bias", In::kBias, kAny, presence}};
  };
  const Slots x = {{"X", In::kMore, kData, Presence::kVariadic}};
  const Slots measured = affine(kOptional) + fused_norm_slots() + x;
  const Slots given =
      affine(Presence::kRequired) + Slots{{"mean", In::kMean, kAny}, {"var", In::kVar, kAny}} + fused_norm_slots() + x;
  const Slots y = {{"Y", Out::kY, kData}};
  const Slots with_sum = y + Slots{{"Sum", Out::kSum, kData, kOptional}};
  const Attributes normed = conv_attributes() + Attributes{epsilon_attribute()};
  return {
      {Dialect::kOwn, "GroupNormConv", Kind::kGroup, measured, with_sum, normed + Attributes{num_groups_attribute()}},
      {Dialect::kOwn, "InstanceNormConv", Kind::kInstance, measured, with_sum, normed},
      {Dialect::kOwn, "ChannelNormConv", Kind::kPlace, measured, with_sum, normed + deviation_attributes()},
      {Dialect::kOwn, "BatchNormConv", Kind::kBatch, given, with_sum, normed},
      {Dialect::kOwn, "ScaledConv", Kind::kNone, conv + Slots{{"mod_scale", In::kModScale, kAny}} + x, y,
       conv_attributes()},
      {Dialect::kOwn, "Conv", Kind::kNone, conv + x, y, conv_attributes()},
  };
}

std::vector<Types> types(const Schema& /*schema*/, bool /*on_host*/) { return {{DType::kFloat32}, {DType::kFloat16}}; }

// An element of Y depends on the neighbours of its place in X.
bool in_place(const Schema& /*schema*/) { return false; }

void infer(const ConvConfig& config, const Inference& node) {
  const std::optional<Sizes> sum = infer_sum(config.norm, node);
  if (!sum) return;
  const Declared weights = node.inputs(ConvIn::kWeights).at(0);
  const std::size_t rank = sum->size();
  if (rank < 3 || rank > 2 + kMaxSpatialAxes || weights.shape.size() != rank) return;
  Sizes shape = infer_product(config, infer_widened(config.norm, node, *sum), weights.shape);
  for (const Declared& addend : node.inputs(ConvIn::kEmbedding) + node.inputs(ConvIn::kResidual)) {
    if (addend.shape.empty() || addend.shape.size() > rank) return;
    shape = broadcast(shape, addend.shape);
  }
  node.set(Out::kY, weights.type, shape);
  node.set(Out::kSum, weights.type, *sum);
}

}  // namespace

Sizes infer_product(const ConvConfig& config, Sizes shape, const Sizes& weights) {
  const auto rank = static_cast<int>(shape.size());
  shape[1] = weights[config.transposed ? 1 : 0];
  for (int axis = 2; axis < rank; ++axis) {
    const ConvAxis sizes{config.windows[kMaxSpatialAxes - rank + axis], shape[axis].value, weights[axis].value};
    if (shape[axis].known() && sizes.kernel > 0) {
      shape[axis] = {output_size(config, sizes, axis)};
      continue;
    }
    // An axis that keeps its size keeps its name.
    std::int64_t pads = 0;
    std::int64_t margin = 0;
    const bool same = sizes.kernel > 0 && sizes.stride == 1 && sizes.upsample == 1 &&
                      !__builtin_add_overflow(sizes.before, sizes.after, &pads) &&
                      !__builtin_mul_overflow(sizes.kernel - 1, sizes.dilation, &margin) && pads == margin;
    if (!same) shape[axis] = {};
  }
  return shape;
}

const Family<ConvConfig, ConvPlan> kNormConvFamily = {schemas, types, in_place, configure_conv, infer, plan_conv};

}  // namespace ortnorm
