#include "ops/norm_conv/plan.h"

#include "core/error.h"

namespace ortnorm {
namespace {

void check_type(const ConvPlan& plan, const char* prefix, const char* name, const Tensor& tensor) {
  if (tensor && tensor.type != plan.type()) {
    fail<InvalidType>(plan.config.op(), prefix, name, " has type ", name_of(tensor.type),
                      ", but it must have the type of X, ", name_of(plan.type()));
  }
}

void check_data(const char* op, const char* prefix, const char* name, const Tensor& tensor) {
  if (!tensor) fail(op, prefix, name, " is missing, but it is required");
  if (tensor.type != DType::kFloat32 && tensor.type != DType::kFloat16) {
    fail<InvalidType>(op, prefix, name, " has type ", name_of(tensor.type), ", but it must be float32 or float16");
  }
  if (tensor.shape.rank() < 3 || tensor.shape.rank() > 2 + kMaxSpatialAxes) {
    fail(op, prefix, name, " has shape ", tensor.shape, ", but its rank must be 3, 4 or 5");
  }
}

void read_inputs(Call& call, ConvPlan& plan) {
  const Schema& schema = *plan.config.norm.schema;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    const Code role = schema.input(index).role;
    if (role.as<In>() > In::kMore) {
      Tensor* const own[] = {&plan.weights.tensor, &plan.bias, &plan.embedding, &plan.residual};
      *own[role.as<int>() - static_cast<int>(ConvIn::kWeights)] = call.input(index);
    } else {
      plan.norm.in.slot(index == schema.inputs.size() - 1 ? In::kX : role.as<In>()) = call.input(index);
    }
  }
}

void match_weights(const ConvPlan& plan) {
  const char* op = plan.config.op();
  const Dims& x = plan.norm.shape;
  const Dims& w = plan.weights.tensor.shape;
  if (w.rank() != x.rank()) fail(op, plan.config.prefix, "W has shape ", w, ", but it must have the rank of X, ", x);
  if (plan.weights.channels != x[1]) {
    fail(op, plan.config.prefix, "W has shape ", w, ", but its axis ", plan.config.transposed ? 0 : 1,
         " must match the channels of X, ", x, plan.config.groups == 1 ? "" : ", divided by group");
  }
  const Dims filters{plan.weights.filters};
  if (plan.bias && plan.bias.shape != filters) {
    fail(op, plan.config.prefix, "B has shape ", plan.bias.shape, ", but it must be ", filters,
         ": one value for each output channel");
  }
}

void plan_axes(ConvPlan& plan) {
  const Dims& x = plan.norm.shape;
  plan.conv_shape = x;
  plan.conv_shape[1] = plan.weights.filters;
  Dims padded = x;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int index = kMaxSpatialAxes - x.rank() + axis;
    ConvAxis& sizes = plan.axes[index] = {plan.config.windows[index], x[axis], plan.weights.kernel[index]};
    plan.conv_shape[axis] = sizes.output = output_size(plan.config, sizes, axis);
    padded[axis] = sizes.before + sizes.after + (plan.config.transposed ? sizes.output : sizes.input * sizes.upsample);
  }
  check_size(plan.config.op(), padded);
}

void add(ConvPlan& plan, const char* name, Tensor& addend) {
  if (!addend) return;
  const std::optional<Dims> joint = broadcast(plan.shape, addend.shape);
  if (!joint || joint->rank() != plan.shape.rank()) {
    fail(plan.config.op(), name, " has shape ", addend.shape, ", but it must broadcast with the result's, ", plan.shape,
         ", and have no higher rank");
  }
  plan.shape = *joint;
  addend.shape = addend.shape.padded(joint->rank());
}

}  // namespace

ConvWeights check_weights(const ConvConfig& config, const Tensor& tensor) {
  check_data(config.op(), config.prefix, "W", tensor);
  const Dims& shape = tensor.shape;
  const int axes = shape.rank() - 2;
  if (*std::min_element(shape.begin(), shape.end()) < 1) {
    fail(config.op(), config.prefix, "W has shape ", shape, ", but each size must be at least 1");
  }
  if (config.listed_axes != 0 && config.listed_axes != axes) {
    fail(config.op(), config.listed_by, " is for ", config.listed_axes, " spatial axes, but ", config.prefix,
         "W of shape ", shape, " has ", axes);
  }
  ConvWeights weights{tensor, shape[config.transposed ? 1 : 0], shape[config.transposed ? 0 : 1], {1, 1, 1}};
  if (weights.filters % config.groups != 0) {
    fail(config.op(), config.prefix, "W has shape ", shape, ", but its axis 0 must be divisible by group, ",
         config.groups);
  }
  weights.channels *= config.groups;
  std::copy(shape.begin() + 2, shape.end(), weights.kernel.end() - axes);
  return weights;
}

std::int64_t output_size(const ConvConfig& config, const ConvAxis& sizes, int axis) {
  const char* op = config.op();
  // a * b + c
  const auto extent = [&](std::int64_t a, std::int64_t b, std::int64_t c) {
    std::int64_t size = 0;
    if (__builtin_mul_overflow(a, b, &size) || __builtin_add_overflow(size, c, &size) ||
        size >= std::int64_t{1} << 60) {
      fail(op, "the attributes make axis ", axis, " too long, but its size must be less than 2^60");
    }
    return size;
  };
  const std::int64_t pads = extent(sizes.before, 1, sizes.after);
  const std::int64_t stride = extent(sizes.stride, 1, 0);
  if (sizes.input == 0 && (config.transposed || config.pad_mode != PadMode::kConstant)) {
    fail(op, "axis ", axis, " of X is empty, but that needs constant padding and no transposition");
  }
  if (config.transposed) {
    const std::int64_t full = extent(sizes.input - 1, stride, extent(sizes.kernel, 1, sizes.output_padding));
    if (pads >= full) fail(op, "pads crop ", pads, " from axis ", axis, ", but they must leave some of its ", full);
    return full - pads;
  }
  const std::int64_t upsampled = extent(sizes.input, extent(sizes.upsample, 1, 0), 0);
  const std::int64_t widest = std::max(sizes.before, sizes.after);
  if (config.pad_mode == PadMode::kReflect && widest >= upsampled) {
    fail(op, "pads has ", widest, " for axis ", axis, ", but to reflect it must be below that axis's size, ",
         upsampled);
  }
  const std::int64_t padded = extent(upsampled, 1, pads);
  const std::int64_t reach = extent(sizes.kernel - 1, extent(sizes.dilation, 1, 0), 1);
  if (padded < reach) {
    fail(op, "axis ", axis, " of X has size ", padded, " once padded, but it must be at least the dilated kernel's, ",
         reach);
  }
  return (padded - reach) / stride + 1;
}

void plan_given_conv(ConvPlan& plan) {
  const ConvConfig& config = plan.config;
  plan.norm.config = config.norm;
  check_data(config.op(), "", "X", plan.norm.in.x);
  plan_norm(plan.norm);
  check_type(plan, config.prefix, "W", plan.weights.tensor);
  check_type(plan, config.prefix, "B", plan.bias);
  check_type(plan, "", "embedding", plan.embedding);
  check_type(plan, "", "residual", plan.residual);
  plan.weights = check_weights(config, plan.weights.tensor);
  match_weights(plan);
  plan_axes(plan);
  plan.shape = plan.conv_shape;
  add(plan, "embedding", plan.embedding);
  add(plan, "residual", plan.residual);
  check_size(config.op(), plan.conv_shape);
  check_size(config.op(), plan.shape);
}

void plan_conv(const ConvConfig& config, Call& call, ConvPlan& plan) {
  plan.config = config;
  read_inputs(call, plan);
  plan_given_conv(plan);
}

}  // namespace ortnorm
