#include "ops/matmul/plan.h"

#include <algorithm>

#include "core/error.h"

namespace ortnorm {
namespace {

constexpr const char* kWeights[] = {"W", "W2", "W3"};
constexpr const char* kBiases[] = {"B", "B2", "B3"};

void check_type(const char* op, const char* name, const Tensor& tensor) {
  if (tensor && tensor.type != DType::kFloat32 && tensor.type != DType::kFloat16) {
    fail<InvalidType>(op, name, " has type ", name_of(tensor.type), ", but it must be float32 or float16");
  }
}

void check_vector(const char* op, const char* name, const Tensor& tensor, std::int64_t size, const char* of) {
  if (tensor && tensor.shape != Dims{size}) {
    fail(op, name, " has shape ", tensor.shape, ", but it must be ", Dims{size}, ": one value for each ", of);
  }
}

Tensor& slot(MatMulPlan& plan, Code role) {
  if (role.as<In>() < In::kMore) return plan.norm.in.slot(role.as<In>());
  if (role == MatMulIn::kOutputScale) return plan.output_scale;
  if (role == MatMulIn::kResidual) return plan.residual;
  const int index = role.as<int>() - static_cast<int>(MatMulIn::kW);
  return (index % 2 == 0 ? plan.weights : plan.biases)[index / 2];
}

void plan_rows(MatMulPlan& plan) {
  const char* op = plan.config.op();
  Inputs& in = plan.norm.in;
  const Dims given = in.x.shape;
  if (!in.x) fail(op, "X is missing, but it is required");
  check_type(op, "X", in.x);
  const bool turns = plan.config.x_channels_first;
  const int least = turns || plan.config.y_channels_first ? 3 : 1;
  if (given.rank() < least) fail(op, "X has shape ", given, ", but its rank must be ", least, " or more");
  if (turns && plan.norm.has_addend()) fail(op, "x_channels_first is 1, but with that there is no skip or skip_bias");
  if (turns) std::rotate(in.x.shape.data() + 1, in.x.shape.data() + 2, in.x.shape.data() + given.rank());
  plan.k = plan.config.k_of(plan.weights[0].shape);
  check_vector(op, "scale", in.scale, plan.k, "row of W");
  check_vector(op, "bias", in.bias, plan.k, "row of W");
  Dims& shape = plan.norm.shape = in.x.shape;
  if (plan.config.has_norm()) plan_norm(plan.norm);
  if (shape[shape.rank() - 1] != plan.k) {
    fail(op, "X has shape ", given, ", but its ", turns ? "axis 1" : "last axis", " must match axis ",
         plan.config.transposed ? 1 : 0, " of W, ", plan.weights[0].shape);
  }
  plan.rows = shape.count(0, shape.rank() - 1);
}

Dims with_columns(const MatMulPlan& plan, std::int64_t columns) {
  Dims shape = plan.norm.shape;
  shape[shape.rank() - 1] = columns;
  check_size(plan.config.op(), shape);
  return shape;
}

void plan_epilogue(MatMulPlan& plan) {
  const char* op = plan.config.op();
  const std::int64_t columns = plan.columns = plan.config.n_of(plan.weights[0].shape) / (plan.config.halves() ? 2 : 1);
  plan.gated = with_columns(plan, columns);
  std::int64_t* const end = plan.gated.data() + plan.gated.rank();
  if (plan.config.y_channels_first) std::rotate(plan.gated.data() + 1, end - 1, end);
  plan.shape = plan.gated;
  check_type(op, "output_scale", plan.output_scale);
  if (const Dims& scale = plan.output_scale.shape; scale.rank() > 1 || scale.count() != 1) {
    check_vector(op, "output_scale", plan.output_scale, columns, "column of Y, or a single one");
  }
  if (!plan.residual) return;
  if (plan.residual.type != plan.type()) {
    fail<InvalidType>(op, "residual has type ", name_of(plan.residual.type), ", but it must have the type of X, ",
                      name_of(plan.type()));
  }
  const std::optional<Dims> joint = broadcast(plan.gated, plan.residual.shape);
  if (!joint || joint->rank() != plan.gated.rank()) {
    fail(op, "residual has shape ", plan.residual.shape, ", but it must broadcast with the result's, ", plan.gated,
         ", and have no higher rank");
  }
  check_size(op, plan.shape = *joint);
}

}  // namespace

OutputSpec MatMulPlan::output(Code role) const {
  if (role == Out::kY) return {type(), shape};
  if (role == Out::kSum || role == MatMulOut::kNormalized) {
    if (config.x_channels_first)
      fail(config.op(), "x_channels_first is 1, but with that there is no Sum or Normalized");
    return {type(), norm.shape};
  }
  const int index = role == MatMulOut::kY2 ? 1 : 2;
  if (!weights[index]) fail(config.op(), kWeights[index], " is missing, but the output Y", index + 1, " needs it");
  if (index == 1 && config.gate == MatMulGate::kSibling) {
    fail(config.op(), "gate is 'sibling', but with that there is no output Y2");
  }
  return {type(), with_columns(*this, config.n_of(weights[index].shape))};
}

void check_weights(const MatMulConfig& config, const Siblings& weights) {
  const char* op = config.op();
  const Dims& first = weights[0].shape;
  if (!weights[0]) fail(op, "W is missing, but it is required");
  for (int index = 0; index < kMaxSiblings; ++index) {
    const Dims& shape = weights[index].shape;
    if (!weights[index]) continue;
    check_type(op, kWeights[index], weights[index]);
    if (shape.rank() != 2 || shape[0] < 1 || shape[1] < 1) {
      fail(op, kWeights[index], " has shape ", shape, ", but it must have two axes, each of size 1 or more");
    }
    if (config.k_of(shape) != config.k_of(first)) {
      fail(op, kWeights[index], " has shape ", shape, ", but its axis ", config.transposed ? 1 : 0,
           " must match that of W, ", first);
    }
  }
  if (config.gate == MatMulGate::kSibling && weights[1].shape != first) {
    fail(op, "gate is 'sibling', but that needs a W2 of the shape of W, ", first);
  }
  if (config.halves() && config.n_of(first) % 2 != 0) {
    fail(op, "W has shape ", first, ", but to gate one half by the other it must have an even number of columns");
  }
}

Siblings constant_weights(const MatMulConfig& config, const Node& node) {
  Siblings weights;
  for (std::size_t index = 0; index < weights.size(); ++index) weights[index] = node.constant(1 + 2 * index);
  if (!weights[0] || (config.gate == MatMulGate::kSibling && !weights[1])) return {};
  check_weights(config, weights);
  return weights;
}

void plan_matmul(const MatMulConfig& config, Call& call, MatMulPlan& plan) {
  const char* op = config.op();
  plan.config = config;
  plan.norm.config = config.norm;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    slot(plan, config.norm.schema->input(index).role) = call.input(index);
  }
  check_weights(config, plan.weights);
  for (int index = 0; index < kMaxSiblings; ++index) {
    const Tensor& bias = plan.biases[index];
    if (!bias) continue;
    if (!plan.weights[index]) fail(op, kWeights[index], " is missing, but ", kBiases[index], " needs it");
    check_type(op, kBiases[index], bias);
    check_vector(op, kBiases[index], bias, config.n_of(plan.weights[index].shape), "column of its product");
  }
  plan_rows(plan);
  plan_epilogue(plan);
}

}  // namespace ortnorm
