#include <cmath>
#include <cstdlib>

#include "norm.h"
#include "ops/block/family.h"

namespace ortnorm::test {
namespace {

Expected reference_block(const Tensor& data, const BlockPlan& plan) {
  const auto stage = [&](Stage which, const std::vector<double>& x) {
    const auto& its = plan.stages[which];
    return its ? reference_conv(*its, x) : x;
  };
  std::vector<double> wide(data.shape.count());
  for (std::int64_t i = 0; i < data.shape.count(); ++i) wide[i] = read(data.data, data.type, i);
  wide = stage(kDepthwise, stage(kExpand, wide));
  if (plan.stages[kSqueeze]) {
    const std::int64_t plane = plan.wide.count(2, plan.wide.rank());
    std::vector<double> means(plan.wide.count(0, 2));
    for (std::int64_t i = 0; i < plan.wide.count(); ++i) means[i / plane] += wide[i] / static_cast<double>(plane);
    const std::vector<double> gains = stage(kExcite, stage(kSqueeze, means));
    for (std::int64_t i = 0; i < plan.wide.count(); ++i) wide[i] *= gains[i / plane];
  }
  Expected want;
  want[Out::kY] = stage(kProject, wide);
  return want;
}

}  // namespace

void try_block(Trial& trial) {
  static char any_algorithm[] = "ORTNORM_CONV=";
  putenv(any_algorithm);
  const std::int64_t taps = trial.one_in(4) ? 1 + trial.below(7) : 3;
  const std::int64_t stride = 1 + trial.below(2);
  const std::int64_t wide = 1 + trial.below(44);
  Integers pads(4, taps / 2);
  for (std::int64_t& pad : pads) pad = trial.one_in(8) ? trial.below(4) : pad;
  trial.attributes.emplace("pads", pads);
  trial.attributes.emplace("strides", Integers{stride, stride});
  trial.attributes.emplace("group", wide);

  const bool expands = !trial.one_in(3);
  const bool filters = !expands || !trial.one_in(4);
  const bool gates = filters && trial.one_in(2);
  const bool projects = gates || !expands || !filters || !trial.one_in(3);
  const Dims x{trial.one_in(4) ? trial.below(3) : 1, expands ? 1 + trial.below(9) : wide, 1 + trial.below(30),
               1 + trial.below(20)};
  const DType type = trial.one_in(8) ? DType::kFloat16 : DType::kFloat32;
  trial.inputs.assign(kResidualSlot + 1, {});
  const auto plain = [](double noise) { return noise; };
  trial.inputs[0] = trial.tensor(type, x, plain);
  const auto add = [&](Stage stage, const Dims& shape) {
    const auto terms = static_cast<double>(shape.count(1, 4));
    trial.inputs[weights_slot(stage)] =
        trial.tensor(type, shape, [&](double noise) { return noise / std::sqrt(terms); });
    if (trial.one_in(2)) trial.inputs[weights_slot(stage) + 1] = trial.tensor(type, {shape[0]}, plain);
  };
  if (expands) add(kExpand, {wide, x[1], 1, 1});
  if (filters) add(kDepthwise, {wide, 1, taps, taps});
  if (gates) add(kSqueeze, {3, wide, 1, 1});
  if (gates) add(kExcite, {wide, 3, 1, 1});
  if (projects) add(kProject, {1 + trial.below(9), wide, 1, 1});
  const Dims y = trial.plan(kBlockFamily).shape;
  if (y.count() > 1 << 16) fail("InvertedResidual", "the call is too large to check");
  if (projects && trial.one_in(2))
    trial.inputs[kResidualSlot] = trial.tensor(type, trial.one_in(4) ? thinned(trial, y) : y, plain);
  trial.check(reference_block(trial.inputs[0], trial.plan(kBlockFamily)), type == DType::kFloat16 ? 4e-3 : 1e-5);
}

}  // namespace ortnorm::test
