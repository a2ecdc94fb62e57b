#include "ops/norm/plan.h"

#include "core/error.h"

namespace ortnorm {
namespace {

struct Named {
  const char* name;
  Tensor& tensor;
};

void check_float(const char* op, const Named& input) {
  if (input.tensor && !is_float(input.tensor.type)) {
    fail<InvalidType>(op, input.name, " has type ", name_of(input.tensor.type),
                      ", but it must be float32, float16, bfloat16 or float64");
  }
}

void check_same_type(const char* op, const Named& input, const Named& model) {
  if (input.tensor && input.tensor.type != model.tensor.type) {
    fail<InvalidType>(op, input.name, " has type ", name_of(input.tensor.type), ", but it must have the type of ",
                      model.name, ", ", name_of(model.tensor.type));
  }
}

void check_types(const char* op, Inputs& in) {
  const Named x{"X", in.x};
  for (const Named& input : {x, Named{"scale", in.scale}, Named{"bias", in.bias}, Named{"mean", in.mean},
                             Named{"var", in.var}, Named{"mod_scale", in.mod_scale}, Named{"mod_bias", in.mod_bias}}) {
    check_float(op, input);
  }
  check_same_type(op, {"var", in.var}, {"mean", in.mean});
  check_same_type(op, {"skip", in.skip}, x);
  check_same_type(op, {"skip_bias", in.skip_bias}, x);
  for (Tensor& part : in.more) check_same_type(op, {"a joined input", part}, x);
}

void check_present(const Schema& schema, Inputs& in) {
  for (const Slot& slot : schema.inputs) {
    // Roles after the norm's own belong to a family that builds on it.
    const auto role = slot.role.as<In>();
    if (role < In::kMore && !slot.optional() && !in.slot(role)) {
      fail(schema.name, slot.name, " is missing, but it is required");
    }
  }
  for (const Tensor& part : in.more) {
    if (!part) fail(schema.name, "a joined input is missing, but each one is required");
  }
}

int channel_axis(const Config& config, int rank) { return config.channels_last && rank > 1 ? rank - 1 : 1; }

void join(NormPlan& plan) {
  const char* op = plan.config.op();
  const Dims& first = plan.in.x.shape;
  plan.joined = first;
  if (plan.in.more.empty()) return;
  if (first.rank() < 2) fail(op, "X has shape ", first, ", but joining along channels needs rank 2 or more");
  const int axis = channel_axis(plan.config, first.rank());
  for (const Tensor& part : plan.in.more) {
    Dims expected = first;
    if (part.shape.rank() == first.rank()) expected[axis] = part.shape[axis];
    if (part.shape != expected) {
      fail(op, "a joined input has shape ", part.shape, ", but it must equal X's, ", first, ", on all axes but ", axis);
    }
    plan.joined[axis] += part.shape[axis];
    check_size(op, plan.joined);
  }
}

// SkipGroupNorm gives its skip as [N,C] and its bias as [C] in either layout.
void align_contrib_addends(NormPlan& plan) {
  const int rank = plan.joined.rank();
  for (Tensor* addend : {&plan.in.skip, &plan.in.skip_bias}) {
    const int given = addend->shape.rank();
    if (!*addend || given < 1 || given > 2 || rank <= 2) continue;
    Dims aligned = Dims::ones(rank);
    if (given == 2) aligned[0] = addend->shape[0];
    aligned[channel_axis(plan.config, rank)] = addend->shape[given - 1];
    addend->shape = aligned;
  }
}

void add(NormPlan& plan) {
  if (plan.config.schema->dialect == Dialect::kContrib) align_contrib_addends(plan);
  plan.shape = plan.joined;
  for (const Named& addend : {Named{"skip", plan.in.skip}, Named{"skip_bias", plan.in.skip_bias}}) {
    if (!addend.tensor) continue;
    const std::optional<Dims> joint = broadcast(plan.shape, addend.tensor.shape);
    if (!joint) {
      fail(plan.config.op(), addend.name, " has shape ", addend.tensor.shape, ", but it must broadcast with X's, ",
           plan.shape);
    }
    plan.shape = *joint;
  }
  check_size(plan.config.op(), plan.shape);
}

// Gives a parameter the rank of Sum.
void align(const NormPlan& plan, const Named& parameter) {
  if (!parameter.tensor) return;
  if (broadcast(plan.shape, parameter.tensor.shape) != plan.shape) {
    fail(plan.config.op(), parameter.name, " has shape ", parameter.tensor.shape, ", but it must broadcast to X's, ",
         plan.shape);
  }
  parameter.tensor.shape = parameter.tensor.shape.padded(plan.shape.rank());
}

// onnxruntime's own LayerNormalization reads any parameter with one element per normalized element as a flat row.
void unflatten(const NormPlan& plan, Tensor& parameter) {
  if (parameter && parameter.shape.count() == plan.middle && broadcast(plan.shape, parameter.shape) != plan.shape) {
    parameter.shape = plan.shape.slice(plan.axis, plan.axis_end);
  }
}

void plan_axes(NormPlan& plan) {
  const Config& config = plan.config;
  const int rank = plan.shape.rank();
  if (config.axis < -rank || config.axis >= rank) {
    fail(config.op(), "axis is ", config.axis, ", but for X of shape ", plan.shape, " it must be in [", -rank, ", ",
         rank - 1, "]");
  }
  plan.axis = static_cast<int>(config.axis < 0 ? config.axis + rank : config.axis);
  if (config.axis_count > rank - plan.axis) {
    fail(config.op(), "axis_count is ", config.axis_count, ", but X of shape ", plan.shape, " has only ",
         rank - plan.axis, " axes from axis ", config.axis, " on");
  }
  plan.axis_end = config.axis_count == 0 ? rank : plan.axis + static_cast<int>(config.axis_count);
  plan.outer = plan.shape.count(0, plan.axis);
  plan.middle = plan.shape.count(plan.axis, plan.axis_end);
  plan.inner = plan.shape.count(plan.axis_end, rank);
  plan.frame = plan.shape;
  Inputs& in = plan.in;
  if (config.schema->dialect == Dialect::kOnnx) {
    unflatten(plan, in.scale);
    unflatten(plan, in.bias);
  }
  for (const Named& parameter : {Named{"scale", in.scale}, Named{"bias", in.bias}, Named{"mod_scale", in.mod_scale},
                                 Named{"mod_bias", in.mod_bias}}) {
    align(plan, parameter);
  }
  if (in.scale && y_follows_scale(*config.schema)) plan.y_type = in.scale.type;
}

void frame_vector(const NormPlan& plan, const Named& parameter) {
  if (!parameter.tensor) return;
  const Config& config = plan.config;
  Dims& shape = parameter.tensor.shape;
  const Dims expected = config.spatial ? Dims{plan.channels()} : plan.shape.slice(1, plan.shape.rank());
  if (shape == expected) {
    shape = {1, plan.frame[1], plan.frame[2]};
  } else if (config.schema->dialect == Dialect::kOnnx && config.kind() == Kind::kGroup && shape == Dims{plan.groups}) {
    shape = {1, plan.groups, 1};  // opset 18
  } else {
    fail(config.op(), parameter.name, " has shape ", shape, ", but it must be ", expected,
         ": one value for each channel of X, ", plan.shape);
  }
}

void frame_modulation(const NormPlan& plan, const Named& parameter) {
  if (!parameter.tensor) return;
  align(plan, parameter);
  Dims& shape = parameter.tensor.shape;
  for (int axis = 1; axis < shape.rank(); ++axis) {
    if (axis != plan.axis && shape[axis] != 1) {
      fail(plan.config.op(), parameter.name, " has shape ", shape,
           ", but it may vary along the batch and channel axes only");
    }
  }
  const bool per_channel = shape.count(plan.axis, plan.axis_end) != 1;
  shape = {shape[0], per_channel ? plan.frame[1] : 1, per_channel ? plan.frame[2] : 1};
}

void plan_channels(NormPlan& plan) {
  const Config& config = plan.config;
  const int rank = plan.shape.rank();
  const int least = config.kind() == Kind::kBatch ? 1 : 2;
  if (rank < least) fail(config.op(), "X has shape ", plan.shape, ", but its rank must be ", least, " or more");
  if (!plan.in.more.empty() && rank != plan.joined.rank()) {
    fail(config.op(), "an addend has rank ", rank, ", but with joined inputs it must be at most ", plan.joined.rank());
  }
  plan.axis = channel_axis(config, rank);
  plan.axis_end = config.spatial ? std::min(plan.axis + 1, rank) : rank;
  const std::int64_t channels = plan.shape.count(plan.axis, plan.axis_end);
  const std::int64_t spatial = plan.shape.count(1, plan.axis) * plan.shape.count(plan.axis_end, rank);
  plan.channels_last = config.channels_last && channels != 1 && spatial != 1;
  plan.outer = plan.shape[0];
  plan.middle = plan.channels_last ? spatial : channels;
  plan.inner = plan.channels_last ? channels : spatial;
  plan.groups = config.kind() == Kind::kGroup ? config.groups : channels;
  if (config.kind() == Kind::kGroup && channels % plan.groups != 0) {
    fail(config.op(), "X has ", channels, " channels, which is not divisible by num_groups, ", plan.groups,
         ": the group count must divide the channels");
  }
  plan.frame = {plan.outer, plan.groups, channels == 0 ? 0 : channels / plan.groups};
  Inputs& in = plan.in;
  for (const Named& parameter :
       {Named{"scale", in.scale}, Named{"bias", in.bias}, Named{"mean", in.mean}, Named{"var", in.var}}) {
    (config.kind() == Kind::kPlace ? frame_modulation : frame_vector)(plan, parameter);
  }
  frame_modulation(plan, {"mod_scale", in.mod_scale});
  frame_modulation(plan, {"mod_bias", in.mod_bias});
}

void plan_sets(NormPlan& plan) { plan.by_channel() ? plan_channels(plan) : plan_axes(plan); }

void widen(NormPlan& plan) {
  for (const In role : {In::kScale, In::kBias, In::kModScale, In::kModBias}) {
    const Tensor& parameter = plan.in.slot(role);
    if (!parameter || !broadcasts(plan.config, role) || parameter.shape.rank() > plan.shape.rank()) continue;
    const std::optional<Dims> joint = broadcast(plan.shape, parameter.shape);
    if (!joint || *joint == plan.shape) continue;
    if (!plan.narrow) {
      auto narrow = std::make_shared<NormPlan>(plan);
      narrow->in.scale = narrow->in.bias = narrow->in.mod_scale = narrow->in.mod_bias = {};
      plan_sets(*narrow);
      plan.narrow = std::move(narrow);
    }
    plan.shape = *joint;
    check_size(plan.config.op(), plan.shape);
  }
}

}  // namespace

Tensor& Inputs::slot(In role) {
  if (role == In::kMore) return more.emplace_back();
  Tensor* const slots[] = {&x, &scale, &bias, &mean, &var, &skip, &skip_bias, &mod_scale, &mod_bias};
  return *slots[static_cast<int>(role)];
}

OutputSpec NormPlan::output(Code role) const {
  if (role == Out::kY) return {y_type, shape};
  if (narrow) return narrow->output(role);
  if (role == Out::kSum) return {in.x.type, shape};
  if (config.kind() == Kind::kBatch) {
    if (!config.training) fail(config.op(), "training_mode is 0, but the outputs for statistics need it to be 1");
    return {in.mean.type, config.spatial ? Dims{channels()} : shape.slice(1, shape.rank())};
  }
  Dims reduced = shape;
  for (int index = axis; index < axis_end; ++index) reduced[index] = 1;
  return {config.stash_type, reduced};
}

void plan_norm(NormPlan& plan) {
  check_present(*plan.config.schema, plan.in);
  check_types(plan.config.op(), plan.in);
  plan.y_type = plan.in.x.type;
  join(plan);
  add(plan);
  widen(plan);
  plan_sets(plan);
}

}  // namespace ortnorm
