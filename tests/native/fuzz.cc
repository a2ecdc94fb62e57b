// A fuzz target over op descriptions: shapes, attributes, types and absent inputs, mostly valid and sometimes not.
#include "fuzz.h"

#include <cmath>
#include <string_view>

#include "ops/pool/family.h"
#include "ops/pow/family.h"
#include "ops/shape/family.h"
#include "ops/softmax/family.h"
#include "trial.h"

namespace ortnorm::test {

Tally& tally() {
  static Tally counts;
  return counts;
}

void try_pow(Trial& trial) {
  const auto halves = [](double noise) { return std::round(noise * 8) / 2; };
  const Dims shape = any_shape(trial);
  trial.inputs.push_back(trial.tensor(trial.one_in(3) ? trial.any_type() : trial.any_float(), shape, halves));
  const Dims exponents = thinned(trial, shape);
  trial.inputs.push_back(trial.tensor(trial.any_type(), exponents, halves));
  const PowPlan plan = trial.plan(kPowFamily);
  Expected want;
  for (std::int64_t i = 0; i < plan.shape.count(); ++i) {
    const double exponent = read_broadcast(plan.exponent, plan.shape, i);
    const double value = std::pow(read_broadcast(plan.base, plan.shape, i), exponent);
    const double limit = plan.base.type == DType::kInt32 ? 0x1p31 : 0x1p63;
    const double overflow = std::fmod(exponent, 1) == 0 ? 0 : limit;
    want[{}].push_back(is_float(plan.base.type) ? value : (std::isinf(value) ? overflow : std::trunc(value)));
  }
  trial.check(want, 2e-6);
}

void try_softmax(Trial& trial) {
  const Dims shape{trial.below(3), trial.below(70), trial.below(trial.one_in(4) ? 300 : 20)};
  trial.inputs = {
      trial.tensor(trial.one_in(3) ? DType::kFloat16 : DType::kFloat32, shape, [](double noise) { return 9 * noise; })};
  const SoftmaxPlan plan = trial.plan(kSoftmaxFamily);
  Expected want;
  std::vector<double> sums(plan.outer * plan.inner);
  const auto sum_of = [&](std::int64_t i) -> double& {
    return sums[i / (plan.middle * plan.inner) * plan.inner + i % plan.inner];
  };
  for (std::int64_t i = 0; i < plan.x.shape.count(); ++i)
    sum_of(i) += want[{}].emplace_back(std::exp(read(plan.x.data, plan.x.type, i)));
  for (std::int64_t i = 0; i < plan.x.shape.count(); ++i) want[{}][i] /= sum_of(i);
  trial.check(want, 1e-6);
}

void try_pool(Trial& trial) {
  const Dims shape{trial.below(3), trial.below(12), 1 + trial.below(trial.one_in(4) ? 700 : 20)};
  trial.inputs = {
      trial.tensor(trial.one_in(3) ? DType::kFloat16 : DType::kFloat32, shape, [](double noise) { return 3 + noise; })};
  const PoolPlan plan = trial.plan(kPoolFamily);
  Expected want;
  want[{}].resize(plan.shape.count(), plan.x.shape.count() == 0 ? NAN : 0);
  for (std::int64_t i = 0; i < plan.x.shape.count(); ++i) {
    want[{}][i * plan.shape.count() / plan.x.shape.count()] +=
        read(plan.x.data, plan.x.type, i) / static_cast<double>(plan.x.shape.count(2, plan.x.shape.rank()));
  }
  trial.check(want, 1e-6);
}

void try_shape(Trial& trial) {
  const Dims shape = any_shape(trial);
  trial.inputs = {{trial.any_type(), nullptr, shape}};
  const ShapeConfig config = kShapeFamily.configure(trial.node());
  Expected want;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const auto reached = [&](std::int64_t bound) { return (bound < 0 ? axis - shape.rank() : axis) >= bound; };
    if (reached(config.start) && !reached(config.end)) want[{}].push_back(static_cast<double>(shape[axis]));
  }
  trial.check(want, 0);
}

}  // namespace ortnorm::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ortnorm;
  try {
    test::Trial trial(data, size);
    trial.choose_attributes();
    const std::string_view name = trial.op().schema.name;
    if (name == "Shape") {
      test::try_shape(trial);
    } else if (name == "Softmax") {
      test::try_softmax(trial);
    } else if (name == "GlobalAveragePool") {
      test::try_pool(trial);
    } else if (name == "Pow") {
      test::try_pow(trial);
    } else if (name.find("Conv") != std::string_view::npos) {
      test::try_norm_conv(trial);
    } else if (name.find("MatMul") != std::string_view::npos) {
      test::try_matmul(trial);
    } else if (name == "InvertedResidual") {
      test::try_block(trial);
    } else if (name == "Attention") {
      test::try_attention(trial);
    } else if (name == "Activation") {
      test::try_epilogue(trial);
    } else if (name == "GeneralNorm" || name == "QuantizedNorm" || name == "GlobalResponseNorm") {
      test::try_general_norm(trial);
    } else {
      test::try_norm(trial);
    }
    ++test::tally().right;
  } catch (const InvalidArgument&) {
    ++test::tally().refused;
  }
  return 0;
}
