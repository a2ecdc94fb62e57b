#include "ops/attention/plan.h"

#include <algorithm>

#include "core/error.h"

namespace ortnorm {
namespace {

constexpr const char* kOp = AttentionConfig::kOp;
constexpr const char* kNames[] = {"Q", "K", "V", "bias", "condition", "fill", "mask"};
constexpr const char* kPrefixes[] = {"q", "k", "v"};

using Tensors = std::array<Tensor, std::size(kNames)>;

const Tensor& given_as(const Tensors& given, AttentionIn role) { return given[static_cast<int>(role)]; }

void check_types(const Tensors& given) {
  const DType type = given[0].type;
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (!given[index] && index < std::size(kPrefixes)) fail(kOp, kNames[index], " is missing, but it is required");
    const bool is_condition = static_cast<AttentionIn>(index) == AttentionIn::kCondition;
    if (given[index] && given[index].type != (is_condition ? DType::kBool : type)) {
      fail<InvalidType>(kOp, kNames[index], " has type ", name_of(given[index].type), ", but it must ",
                        is_condition ? "be bool" : "have the type of Q, " + name_of(type));
    }
  }
  if (type != DType::kFloat32 && type != DType::kFloat16) {
    fail<InvalidType>(kOp, "Q has type ", name_of(type), ", but it must be float32 or float16");
  }
  const Tensor& fill = given_as(given, AttentionIn::kFill);
  if (static_cast<bool>(fill) != static_cast<bool>(given_as(given, AttentionIn::kCondition))) {
    fail(kOp, fill ? "condition" : "fill", " is missing, but condition and fill come together");
  }
  if (fill && fill.shape.count() != 1) fail(kOp, "fill has shape ", fill.shape, ", but it must have one element");
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    strides[axis] = shape[axis] == 1 ? 0 : shape.count(axis + 1, shape.rank());
  }
  return strides;
}

// Returns the view's shape.
Dims take_view(const Tensor& tensor, const Viewing& viewing, int index, Strided& view) {
  const char* name = kNames[index];
  Dims sizes = tensor.shape;
  const Dims strides = dense_strides(sizes);
  view = {tensor.type, tensor.data, strides, viewing.repeats};
  if (!viewing.slice.empty()) {
    if (viewing.slice[0] >= sizes.rank() || viewing.slice[2] > sizes[static_cast<int>(viewing.slice[0])]) {
      fail(kOp, kPrefixes[index], "_slice is ", describe(viewing.slice), ", but it must lie within ", name, ", ",
           sizes);
    }
    const auto axis = static_cast<int>(viewing.slice[0]);
    if (sizes.count() != 0) {
      view.data = static_cast<const char*>(tensor.data) + viewing.slice[1] * strides[axis] * size_of(tensor.type);
    }
    sizes[axis] = viewing.slice[2] - viewing.slice[1];
  }
  Dims shape = sizes;
  if (!viewing.axes.empty()) {
    shape = view.strides = Dims::ones(static_cast<int>(viewing.axes.size()));
    Dims rest = sizes;
    const bool fits = *std::max_element(viewing.axes.begin(), viewing.axes.end()) < sizes.rank();
    for (int axis = 0; fits && axis < shape.rank(); ++axis) {
      const auto from = static_cast<int>(viewing.axes[axis]);
      shape[axis] = sizes[from];
      view.strides[axis] = strides[from];
      rest[from] = 1;
    }
    if (!fits || rest != Dims::ones(rest.rank())) {
      fail(kOp, kPrefixes[index], "_axes is ", describe(viewing.axes), ", but it must list axes of ", name, ", ", sizes,
           ", and all that are not of size 1");
    }
  }
  const int least = viewing.repeats == 1 ? 2 : 3;
  if (shape.rank() < least) fail(kOp, name, " is seen as ", shape, ", but that must have rank ", least, " or more");
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) view.strides[axis] = 0;
  }
  if (viewing.repeats != 1) {
    std::int64_t& heads = shape[shape.rank() - 3];
    if (__builtin_mul_overflow(heads, viewing.repeats, &heads)) {
      fail(kOp, kPrefixes[index], "_repeats is ", viewing.repeats, ", but the heads must be fewer than 2^63");
    }
  }
  return shape;
}

// Returns the shape of q k^T.
Dims plan_operands(const Tensors& given, AttentionPlan& plan) {
  const Dims q = take_view(given[0], plan.config->views[0], 0, plan.q);
  const Dims k = take_view(given[1], plan.config->views[1], 1, plan.k);
  const Dims v = take_view(given[2], plan.config->views[2], 2, plan.v);
  const auto refuse = [&](const char* rule) {
    fail(kOp, "Q, K and V are seen as ", q, ", ", k, " and ", v, ", but ", rule);
  };
  const int rank = q.rank();
  if (k.rank() != rank || v.rank() != rank) refuse("they must have one rank");
  if (k[rank - 1] != q[rank - 1]) refuse("Q and K must agree in the last axis");
  if (v[rank - 2] != k[rank - 2]) refuse("K and V must agree in the axis before the last");
  if (q[rank - 1] == 0) refuse("the last axis of Q and K must have size 1 or more");
  plan.depth = q[rank - 1];
  plan.keys = k[rank - 2];
  plan.width = v[rank - 1];
  Dims scores = q;
  scores[rank - 1] = plan.keys;
  for (Dims other : {k, v}) {
    other[rank - 2] = other[rank - 1] = 1;
    const std::optional<Dims> joint = broadcast(scores, other);
    if (joint) scores = *joint;
    if (!joint) refuse("all their axes but the last two must broadcast");
  }
  return scores;
}

void plan_mask(const Tensors& given, AttentionIn role, Dims& scores, Strided& view) {
  const Tensor& tensor = given_as(given, role);
  if (!tensor) return;
  const int rank = scores.rank();
  const std::optional<Dims> joint = broadcast(scores, tensor.shape);
  if (!joint || joint->rank() != rank || (*joint)[rank - 1] != scores[rank - 1]) {
    fail(kOp, kNames[static_cast<int>(role)], " has shape ", tensor.shape, ", but it must broadcast with the scores', ",
         scores, ", and have no higher rank and no more keys");
  }
  scores = *joint;
  view = {tensor.type, tensor.data, dense_strides(tensor.shape.padded(rank))};
}

void plan_result(Dims result, AttentionPlan& plan) {
  const Integers& order = plan.config->y_axes;
  const int rank = result.rank();
  result[rank - 1] = plan.width;
  check_size(kOp, result);
  if (!order.empty() &&
      (order.size() != static_cast<std::size_t>(rank) || *std::max_element(order.begin(), order.end()) != rank - 1)) {
    fail(kOp, "y_axes is ", describe(order), ", but it must list each axis of the result, ", result);
  }
  const auto source = [&](int axis) { return order.empty() ? axis : static_cast<int>(order[axis]); };
  plan.shape = plan.y.strides = result;
  for (int axis = 0; axis < rank; ++axis) plan.shape[axis] = result[source(axis)];
  for (int axis = 0; axis < rank; ++axis) plan.y.strides[source(axis)] = plan.shape.count(axis + 1, rank);
  plan.y.type = plan.q.type;
}

}  // namespace

void plan_attention(const AttentionConfig& config, Call& call, AttentionPlan& plan) {
  Tensors given;
  for (std::size_t index = 0; index < std::min(call.input_count(), given.size()); ++index) {
    given[index] = call.input(index);
  }
  check_types(given);
  plan.config = &config;
  plan.fill = given_as(given, AttentionIn::kFill);
  Dims scores = plan_operands(given, plan);
  plan_mask(given, AttentionIn::kBias, scores, plan.bias);
  plan_mask(given, AttentionIn::kCondition, scores, plan.condition);
  plan_mask(given, AttentionIn::kMask, scores, plan.mask);
  plan.batch = scores.slice(0, scores.rank() - 2);
  plan.queries = scores[scores.rank() - 2];
  plan_result(scores, plan);
}

}  // namespace ortnorm
