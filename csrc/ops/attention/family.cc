#include "ops/attention/family.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "ops/precision.h"

namespace ortnorm {
namespace {

AttributeValue slice_of_an_axis(const Given& given) {
  const Integers& list = given.integers();
  if (list.size() != 3 || list[0] < 0 || list[1] < 0 || list[2] <= list[1]) {
    given.refuse("it must be an axis, a start and a greater end, none of them negative");
  }
  return list;
}

AttributeValue distinct_axes(const Given& given) {
  const Integers& list = given.integers();
  const std::set<std::int64_t> axes(list.begin(), list.end());
  if (axes.size() != list.size() || *axes.begin() < 0 || *axes.rbegin() >= kMaxRank) {
    given.refuse("it must list distinct axes from 0 to ", kMaxRank - 1);
  }
  return list;
}

std::vector<Schema> schemas() {
  constexpr TypeVariable kData = TypeVariable::kData;
  constexpr Presence kOptional = Presence::kOptional;
  const Rule slice{AttributeType::kInts, slice_of_an_axis};
  const Rule axes{AttributeType::kInts, distinct_axes};
  return {{Dialect::kOwn,
           AttentionConfig::kOp,
           {},
           {{"Q", AttentionIn::kQ, kData},
            {"K", AttentionIn::kK, kData},
            {"V", AttentionIn::kV, kData},
            {"bias", AttentionIn::kBias, kData, kOptional},
            {"condition", AttentionIn::kCondition, TypeVariable::kAny, kOptional},
            {"fill", AttentionIn::kFill, kData, kOptional},
            {"mask", AttentionIn::kMask, kData, kOptional}},
           {{"Y", {}, kData}},
           {{"q_slice", slice},
            {"k_slice", slice},
            {"v_slice", slice},
            {"q_axes", axes},
            {"k_axes", axes},
            {"v_axes", axes},
            {"k_repeats", kPositiveInteger, std::int64_t{1}},
            {"v_repeats", kPositiveInteger, std::int64_t{1}},
            {"y_axes", axes},
            {"scale", kAnyReal, 1.0},
            {"fill_where", kFlag, std::int64_t{0}},
            {"nan_to_zero", kFlag, std::int64_t{0}},
            precision_attribute()}}};
}

std::vector<Types> types(const Schema& /*schema*/, bool /*on_host*/) { return {{DType::kFloat32}, {DType::kFloat16}}; }

bool in_place(const Schema& /*schema*/) { return false; }

void assign(AttentionConfig& config, std::string_view name, const AttributeValue& value) {
  if (const std::size_t operand = std::string_view("qkv").find(name[0]); operand != std::string_view::npos) {
    Viewing& view = config.views[operand];
    if (name.substr(1) == "_slice") view.slice = std::get<Integers>(value);
    if (name.substr(1) == "_axes") view.axes = std::get<Integers>(value);
    if (name.substr(1) == "_repeats") view.repeats = std::get<std::int64_t>(value);
  }
  if (name == "y_axes") config.y_axes = std::get<Integers>(value);
  if (name == "scale") config.scale = std::get<double>(value);
  if (name == "fill_where") config.fill_where = std::get<std::int64_t>(value) != 0;
  if (name == "nan_to_zero") config.nan_to_zero = std::get<std::int64_t>(value) != 0;
}

AttentionConfig configure(const Node& node) {
  AttentionConfig config;
  config.may_round = may_round(node);
  for (const Attribute& attribute : node.schema.attributes) {
    if (const auto value = attribute.read(node.schema.name, node.attributes)) assign(config, attribute.name, *value);
  }
  return config;
}

Sizes permuted(const Sizes& shape, const Integers& axes) {
  Sizes result;
  for (const std::int64_t axis : axes) result.push_back(shape.at(axis));
  return axes.empty() ? shape : result;
}

Sizes viewed(Sizes shape, const Viewing& viewing) {
  if (!viewing.slice.empty()) shape.at(viewing.slice[0]) = {viewing.slice[2] - viewing.slice[1]};
  shape = permuted(shape, viewing.axes);
  if (viewing.repeats == 1) return shape;
  Size& heads = shape.at(shape.size() - 3);
  if (!heads.known() || __builtin_mul_overflow(heads.value, viewing.repeats, &heads.value)) heads = {};
  return shape;
}

void infer(const AttentionConfig& config, const Inference& node) {
  const Declared q = node.inputs(AttentionIn::kQ).at(0);
  Sizes shape = viewed(q.shape, config.views[0]);
  const std::size_t rank = shape.size();
  shape.at(rank - 1) = {1};
  Size width;
  for (const AttentionIn role : {AttentionIn::kK, AttentionIn::kV}) {
    Sizes other = viewed(node.inputs(role).at(0).shape, config.views[static_cast<int>(role)]);
    if (rank < 2 || other.size() != rank) return;
    width = other[rank - 1];
    other[rank - 2] = other[rank - 1] = {1};
    shape = broadcast(shape, other);
  }
  for (const AttentionIn role : {AttentionIn::kBias, AttentionIn::kCondition, AttentionIn::kMask}) {
    for (const Declared& mask : node.inputs(role)) {
      if (mask.shape.empty() || mask.shape.size() > rank) return;
      shape = broadcast(shape, mask.shape);
    }
  }
  shape.back() = width;
  node.set({}, q.type, permuted(shape, config.y_axes));
}

}  // namespace

const Family<AttentionConfig, AttentionPlan> kAttentionFamily = {schemas,   types, in_place,
                                                                 configure, infer, plan_attention};

}  // namespace ortnorm
