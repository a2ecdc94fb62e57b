#include "norm.h"

#include "ops/norm/family.h"

namespace ortnorm::test {
namespace {

int channel_axis(const Config& config, const Dims& shape) { return config.channels_last ? shape.rank() - 1 : 1; }

bool by_channel(const Config& config, const Dims& shape) {
  return config.kind() != Kind::kLayer && config.kind() != Kind::kRms && shape.rank() > 1;
}

Dims parameter_shape(Trial& trial, const Config& config, In role, Dims shape) {
  if (!by_channel(config, shape)) return thinned(trial, shape);
  const int channel = channel_axis(config, shape);
  const bool is_vector = role <= In::kVar && config.kind() != Kind::kPlace;
  if (is_vector) return config.spatial ? Dims{shape[channel]} : shape.slice(1, shape.rank());
  for (int axis = 1; axis < shape.rank(); ++axis) {
    if (axis != channel) shape[axis] = 1;
  }
  return thinned(trial, shape);
}

}  // namespace

void choose_norm_inputs(Trial& trial, const Config& config, const Dims& shape, DType type) {
  const Schema& schema = *config.schema;
  const DType statistics_type = trial.any_float();
  // Sometimes at the end of float32's range, where its arithmetic overflows.
  const bool shrinks = config.kind() != Kind::kBatch && config.kind() != Kind::kResponse &&
                       config.deviation.statistic != Statistic::kUncentered;
  const bool extreme = schema.inputs[0].role == In::kX && type != DType::kFloat16 && shrinks && trial.one_in(12);
  const double size = extreme ? 1e38 : 1;
  const auto data = [&](const Dims& its_shape) {
    const double offset = !extreme && trial.one_in(3) ? 300 : 0;
    return trial.tensor(type, its_shape, [=](double noise) { return noise * size + offset; });
  };
  std::int64_t unjoined = by_channel(config, shape) ? shape[channel_axis(config, shape)] : 0;
  const auto part = [&](bool last) {
    Dims its_shape = shape;
    if (by_channel(config, shape)) {
      unjoined -= its_shape[channel_axis(config, shape)] = last ? unjoined : trial.below(unjoined + 1);
    }
    return data(its_shape);
  };
  for (const Slot& slot : schema.inputs) {
    const auto role = slot.role.as<In>();
    if (role == In::kMore) {
      for (std::int64_t left = trial.below(3); left >= 0; --left) trial.inputs.push_back(part(left == 0));
    } else if (role > In::kMore || (slot.optional() ? !trial.one_in(3) : trial.one_in(100))) {
      trial.inputs.emplace_back();
    } else if (role == In::kX) {
      trial.inputs.push_back(part(!schema.variadic()));
    } else if (role == In::kSkip || role == In::kSkipBias) {
      trial.inputs.push_back(data(thinned(trial, shape)));
    } else {
      const DType its_type = role == In::kMean || role == In::kVar ? statistics_type : trial.any_float();
      trial.inputs.push_back(trial.tensor(its_type, parameter_shape(trial, config, role, shape),
                                          [role](double noise) { return noise + (role == In::kVar ? 1.25 : 0); }));
    }
  }
}

void try_norm(Trial& trial) {
  const Config config = configure_norm(trial.node());
  const Dims shape = any_shape(trial);
  choose_norm_inputs(trial, config, shape, trial.any_float());
  const std::vector<Slot>& outputs = config.schema->outputs;
  for (std::size_t index = 1; index < outputs.size(); ++index) {
    const bool exists = config.kind() != Kind::kBatch || config.training || outputs[index].role == Out::kSum;
    if (trial.one_in(exists ? 2 : 50)) trial.wanted.push_back(index);
  }
  trial.check(reference_norm(trial.plan(kNormFamily)), 2e-6);
}

}  // namespace ortnorm::test
