// The general norms, and Activation.
#include <algorithm>
#include <cmath>

#include "norm.h"
#include "ops/epilogue/family.h"
#include "ops/general_norm/family.h"

namespace ortnorm::test {
namespace {

// A product of one with a 16-bit number is exact in float32.
double eighths(double noise) { return std::round(noise * 8) / 8; }

double stored(DType type, double value) {
  return visit_float(type, [value](auto tag) -> double { return widen(narrow<decltype(tag)>(value)); });
}

double epilogue_element(const EpiloguePlan& plan, const std::vector<double>& x, std::int64_t index) {
  const EpilogueConfig& config = plan.config;
  const auto operand = [&](EpilogueIn role, double absent) {
    return plan[role] ? read_broadcast(plan[role], plan.shape, index) : absent;
  };
  std::int64_t at = broadcast_index(plan.halved, plan.shape, index);
  double v = x[at];
  if (plan.half != 0) {
    at += at / plan.half * plan.half;
    const double gate = x[config.gate_first ? at : at + plan.half];
    v = x[config.gate_first ? at + plan.half : at] *
        (config.gate == Gate::kSigmoid ? 1 / (1 + std::exp(-gate)) : activate(config.activation, 0, gate));
  } else {
    v = v < 0 ? v * operand(EpilogueIn::kSlope, 1) : v;
    if (plan[EpilogueIn::kFrequency]) {
      v += operand(EpilogueIn::kAmplitude, 0) * std::pow(std::sin(v * operand(EpilogueIn::kFrequency, 0)), 2);
    }
  }
  if (plan[EpilogueIn::kScale]) v *= operand(EpilogueIn::kScale, 1) + config.scale_offset;
  v += operand(EpilogueIn::kBias, 0) + operand(EpilogueIn::kResidual, 0);
  return activate(config.output_activation, config.output_alpha, v);
}

double largest(const std::vector<double>& values) {
  double most = 1;
  for (const double value : values) most = std::isfinite(value) ? std::max(most, std::fabs(value)) : most;
  return most;
}

// An epilogue may cancel or multiply large values, whose rounding errors stay.
void check_epilogue(Trial& trial, const EpiloguePlan& plan, Expected want) {
  const std::vector<double> x = std::move(want[Out::kY]);
  std::vector<double>& y = want[Out::kY] = {};
  for (std::int64_t i = 0; i < plan.shape.count(); ++i) y.push_back(epilogue_element(plan, x, i));
  const double size = plan.half != 0 ? largest(x) * largest(x) : largest(x);
  if (size > 1e30 && !plan.is_empty()) fail(plan.config.op, "the epilogue may leave float32's range");
  const double bound = 4e-6 * std::max(1.0, size / largest(y));
  if (plan.y_quantization.scale == nullptr) return trial.check(want, bound);
  const double least = plan.y_type == DType::kInt8 ? -128 : 0;
  for (double& value : y) {
    value = value / *plan.y_quantization.scale + read(plan.y_quantization.zero_point, plan.y_type, 0);
    value = value > least ? std::min(value, least + 255) : least;
  }
  trial.check(want, (0.5 + 4e-6 * size / *plan.y_quantization.scale) / largest(y));
}

// For data of that shape.
void choose_epilogue(Trial& trial, const EpilogueConfig& config, Dims shape) {
  const std::int64_t axis = config.gate_axis < 0 ? config.gate_axis + shape.rank() : config.gate_axis;
  if (config.gate != Gate::kAbsent && axis >= 0 && axis < shape.rank()) shape[static_cast<int>(axis)] /= 2;
  const std::int64_t step = config.gate == Gate::kAbsent || trial.one_in(30) ? trial.below(3) : 0;
  const std::vector<Slot>& slots = trial.op().schema.inputs;
  for (std::size_t index = 0; index < slots.size(); ++index) {
    const auto role = slots[index].role.as<EpilogueIn>();
    if (role < EpilogueIn::kSlope) continue;
    if (role >= EpilogueIn::kScale ? !trial.one_in(3) : step != (role == EpilogueIn::kSlope ? 1 : 2)) continue;
    Dims own = thinned(trial, shape);
    if (own.rank() > 0 && own[0] == 1 && trial.one_in(10)) own[0] = 2;
    trial.inputs[index] = trial.tensor(trial.any_float(), own, eighths);
  }
}

void choose_quantizers(Trial& trial, const Dims& shape) {
  for (const std::size_t index : {1, 3}) {
    trial.inputs[index] = trial.tensor(DType::kFloat32, {}, [](double) { return 0.0625; });
    trial.inputs[index + 1] = trial.tensor(trial.one_in(2) ? DType::kInt8 : DType::kUInt8, {}, eighths);
  }
  trial.inputs[0] = trial.tensor(trial.inputs[2].type, shape, eighths);
}

}  // namespace

void try_epilogue(Trial& trial) {
  const Dims shape = any_shape(trial);
  trial.inputs.resize(trial.op().schema.inputs.size());
  trial.inputs[0] = trial.tensor(trial.any_float(), shape, [](double noise) { return 4 * noise; });
  choose_epilogue(trial, configure_epilogue(trial.node()), shape);
  const EpiloguePlan plan = trial.plan(kEpilogueFamily);
  Expected x;
  for (std::int64_t i = 0; i < plan.x.shape.count(); ++i) x[Out::kY].push_back(read(plan.x.data, plan.x.type, i));
  check_epilogue(trial, plan, x);
}

void try_general_norm(Trial& trial) {
  // A norm would magnify the errors of the others where they saturate.
  if (trial.attributes.count("input_activation") != 0) {
    trial.attributes["input_activation"] = std::string(kActivationNames[trial.below(3)]);
  }
  const GeneralConfig config = configure_general(trial.node());
  const Schema& schema = *config.norm.schema;
  const Dims shape = any_shape(trial);
  choose_norm_inputs(trial, config.norm, shape, trial.any_float());
  const bool given = config.norm.kind() == Kind::kBatch && config.norm.has_textbook_deviation();
  for (std::size_t index = 0; index < schema.inputs.size(); ++index) {
    const Code role = schema.inputs[index].role;
    if ((role == In::kMean || role == In::kVar) && !given && !trial.one_in(50)) trial.inputs[index] = {};
    if (role == GeneralIn::kInputSlope && trial.one_in(5)) {
      trial.inputs[index] = trial.tensor(trial.any_float(), thinned(trial, shape), eighths);
    }
  }
  if (schema.inputs[1].role == GeneralIn::kXScale) choose_quantizers(trial, shape);
  choose_epilogue(trial, config.epilogue, shape);
  if (schema.outputs.size() > 1 && trial.one_in(6)) trial.wanted.push_back(1);

  const GeneralPlan plan = trial.plan(kGeneralNormFamily);
  const EpiloguePlan& head = plan.head;
  NormPlan norm = plan.norm;
  std::vector<float> dequantized;
  if (const Quantization& quantization = head.x_quantization; quantization.scale != nullptr) {
    const double zero = read(quantization.zero_point, head.x.type, 0);
    for (std::int64_t i = 0; i < norm.shape.count(); ++i) {
      dequantized.push_back(static_cast<float>(read(head.x.data, head.x.type, i) - zero) * *quantization.scale);
    }
    norm.in.x.data = dequantized.data();
  }
  check_epilogue(trial, plan.epilogue, reference_norm(norm, [&](std::int64_t index, double x) {
                   if (x < 0 && head[EpilogueIn::kSlope])
                     x *= read_broadcast(head[EpilogueIn::kSlope], head.shape, index);
                   return stored(norm.in.x.type, activate(head.config.activation, head.config.alpha, x));
                 }));
}

}  // namespace ortnorm::test
