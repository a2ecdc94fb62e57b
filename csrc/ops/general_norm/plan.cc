#include "ops/general_norm/plan.h"

#include <string_view>

#include "core/error.h"
#include "ops/activation_rule.h"

namespace ortnorm {
namespace {

struct Quantizer {
  Tensor scale, zero_point;

  // `side` is "x" or "y".
  Quantization check(const char* op, const char* side) const {
    if (scale.type != DType::kFloat32) {
      fail<InvalidType>(op, side, "_scale has type ", name_of(scale.type), ", but it must be float32");
    }
    if (zero_point.type != DType::kInt8 && zero_point.type != DType::kUInt8) {
      fail<InvalidType>(op, side, "_zero_point has type ", name_of(zero_point.type), ", but it must be int8 or uint8");
    }
    if (scale.shape.count() != 1 || zero_point.shape.count() != 1) {
      fail(op, side, "_scale and ", side, "_zero_point have shapes ", scale.shape, " and ", zero_point.shape,
           ", but each must have one element");
    }
    return {static_cast<const float*>(scale.data), zero_point.data};
  }
};

void check_given_statistics(const NormPlan& plan) {
  const Config& config = plan.config;
  if (!plan.in.mean && !plan.in.var) return;
  if (!plan.in.mean || !plan.in.var) fail(config.op(), "it has one of mean and var, but it needs both or neither");
  if (config.kind() != Kind::kBatch || !config.has_textbook_deviation()) {
    fail(config.op(), "mean and var are given, but that needs sets to be batch, and the default deviation");
  }
}

void plan_head(GeneralPlan& plan) {
  EpiloguePlan& head = plan.head;
  const NormPlan& norm = plan.norm;
  head.x.shape = norm.shape;
  head.y_type = norm.in.x.type;
  plan_epilogue(head);
  if (!head.keeps_places()) {
    fail(head.config.op, "input_slope has shape ", head[EpilogueIn::kSlope].shape, ", but it must broadcast to X's, ",
         norm.shape);
  }
  if (head.x_quantization.scale != nullptr && norm.narrow) {
    fail(head.config.op, "the parameters widen X to ", norm.shape, ", but they must broadcast to its shape, ",
         norm.joined);
  }
}

}  // namespace

GeneralConfig configure_general(const Node& node) {
  GeneralConfig config{configure_norm(node), {node.schema.name}, configure_epilogue(node)};
  for (const Attribute& attribute : node.schema.attributes) {
    const std::string_view name = attribute.name;
    const std::optional<AttributeValue> value = attribute.read(node.schema.name, node.attributes);
    if (value && name == "input_activation") config.head.activation = activation_named(*value);
    if (value && name == "input_alpha") config.head.alpha = std::get<double>(*value);
  }
  return config;
}

OutputSpec GeneralPlan::output(Code role) const {
  if (role == Out::kY) return epilogue.output(role);
  if (!head.is_empty()) fail(norm.config.op(), "Sum is wanted, but that needs X to have no activation");
  return norm.output(role);
}

void plan_general(const GeneralConfig& config, Call& call, GeneralPlan& plan) {
  const Schema& schema = *config.norm.schema;
  NormPlan& norm = plan.norm;
  norm.config = config.norm;
  plan.head.config = config.head;
  plan.epilogue.config = config.epilogue;
  Quantizer x;
  Quantizer y;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    const Code role = schema.input(index).role;
    Tensor* const own[] = {&plan.head[EpilogueIn::kSlope], &x.scale, &x.zero_point, &y.scale, &y.zero_point};
    if (role.as<EpilogueIn>() >= EpilogueIn::kSlope) {
      plan.epilogue[role.as<EpilogueIn>()] = call.input(index);
    } else if (role.as<In>() > In::kMore) {
      *own[role.as<int>() - static_cast<int>(GeneralIn::kInputSlope)] = call.input(index);
    } else {
      norm.in.slot(role.as<In>()) = call.input(index);
    }
  }
  plan.head.x = norm.in.x;
  plan.epilogue.y_type = norm.in.x.type;
  if (schema.inputs[1].role == GeneralIn::kXScale) {
    plan.head.x_quantization = x.check(schema.name, "x");
    plan.epilogue.y_quantization = y.check(schema.name, "y");
    if (norm.in.x.type != x.zero_point.type) {
      fail<InvalidType>(schema.name, "X has type ", name_of(norm.in.x.type),
                        ", but it must have the type of x_zero_point, ", name_of(x.zero_point.type));
    }
    norm.in.x.type = DType::kFloat32;
    plan.epilogue.y_type = y.zero_point.type;
  }
  check_given_statistics(norm);
  norm.config.training = norm.config.kind() == Kind::kBatch && !norm.in.mean;
  plan_norm(norm);
  norm.y_type = plan.epilogue.y_type;
  plan_head(plan);
  plan.epilogue.x = {norm.in.x.type == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32, nullptr, norm.shape};
  plan_epilogue(plan.epilogue);
}

}  // namespace ortnorm
