#include <cmath>
#include <utility>

#include "ops/matmul/family.h"
#include "trial.h"

namespace ortnorm::test {
namespace {

using Values = std::vector<double>;

// The multiplications that the reference may take for one product, so that a call stays quick under an emulator.
constexpr std::int64_t kMaxWork = 400'000;

// The index of an element once axis 1 is `channels`, given its index where that axis is the last.
std::int64_t channels_first(std::int64_t index, std::int64_t channels, std::int64_t plane) {
  const std::int64_t row = index / channels;
  return (row / plane * channels + index % channels) * plane + row % plane;
}

// A W + B, of one of the siblings.
Values projected(const MatMulPlan& plan, const Values& a, int sibling) {
  const Tensor& w = plan.weights[sibling];
  const Tensor& bias = plan.biases[sibling];
  const std::int64_t n = w ? plan.config.n_of(w.shape) : 0;
  Values sums(plan.rows * n);
  for (std::int64_t j = 0; j < n; ++j) {
    for (std::int64_t k = 0; k < plan.k; ++k) {
      const double weight = read(w.data, w.type, plan.config.transposed ? j * plan.k + k : k * n + j);
      for (std::int64_t i = 0; i < plan.rows; ++i) sums[i * n + j] += a[i * plan.k + k] * weight;
    }
    for (std::int64_t i = 0; bias && i < plan.rows; ++i) sums[i * n + j] += read(bias.data, bias.type, j);
  }
  return sums;
}

// V * output_scale, laid out as Y.
Values gated(const MatMulPlan& plan, const Values& first, const Values& second) {
  const MatMulConfig& config = plan.config;
  const std::int64_t n = plan.columns;
  Values result(plan.rows * n);
  for (std::int64_t i = 0; i < plan.rows * n; ++i) {
    const std::int64_t at = config.halves() ? i + i / n * n : i;
    double v = first[at];
    double factor = config.gate == MatMulGate::kSibling ? second[i] : (config.halves() ? first[at + n] : 1);
    if (config.gate == MatMulGate::kSecondHalf) std::swap(v, factor);
    if (plan.output_scale) factor *= read_broadcast(plan.output_scale, {n}, i % n);
    result[config.y_channels_first ? channels_first(i, n, plan.plane()) : i] =
        activate(config.activation, config.alpha, v) * factor;
  }
  return result;
}

Expected reference_matmul(const MatMulPlan& plan) {
  const auto x = [&](std::int64_t i) {
    const std::int64_t at = plan.config.x_channels_first ? channels_first(i, plan.k, plan.plane()) : i;
    return read(plan.norm.in.x.data, plan.type(), at);
  };
  const auto head = [&](std::int64_t i, double sum) { return plan.config.x_channels_first ? x(i) : sum; };
  Expected want = plan.config.has_norm() ? reference_norm(plan.norm, head) : Expected{};
  Values a = std::exchange(want[Out::kY], {});
  for (std::int64_t i = 0; !plan.config.has_norm() && i < plan.rows * plan.k; ++i) a.push_back(x(i));
  want[MatMulOut::kNormalized] = a;
  want[MatMulOut::kY2] = projected(plan, a, 1);
  want[MatMulOut::kY3] = projected(plan, a, 2);
  const Values v = gated(plan, projected(plan, a, 0), want[MatMulOut::kY2]);
  for (std::int64_t i = 0; i < plan.shape.count(); ++i) {
    const double residual = plan.residual ? read_broadcast(plan.residual, plan.shape, i) : 0;
    want[Out::kY].push_back(v[broadcast_index(plan.gated, plan.shape, i)] + residual);
  }
  return want;
}

}  // namespace

void try_matmul(Trial& trial) {
  const char* gates[] = {"none", "none", "sibling", "first_half", "second_half"};
  trial.attributes["gate"] = std::string(gates[trial.below(std::size(gates))]);
  trial.attributes.emplace("transposed", trial.below(2));
  const MatMulConfig config = kMatMulFamily.configure(trial.node());

  // The rows, K and N are chosen in turn, from any one on, for as long as the work allows.
  std::int64_t sizes[3];
  // Fast precision needs a K and an N of 32 or more.
  const std::int64_t extra = trial.is_fast() && !trial.one_in(3) ? 31 : 0;
  std::int64_t room = kMaxWork / (trial.one_in(8) ? 1 : 16) / (extra > 0 ? 400 : 1);
  for (std::int64_t turn = 0, first = trial.below(3); turn < 3; ++turn) {
    const std::int64_t size = 1 + (trial.one_in(3) ? trial.below(256) * (1 + trial.below(8)) : trial.below(40));
    room /= sizes[(first + turn) % 3] = std::min(size, room);
  }
  sizes[2] += extra;
  const std::int64_t k = sizes[1] + extra;
  const std::int64_t batch = trial.one_in(30) ? 0 : 1 + trial.below(3);
  const Dims shapes[] = {{batch, ceil_div(sizes[0], std::max<std::int64_t>(batch, 1)), k}, {sizes[0], k}, {k}};
  const bool turns = config.x_channels_first;
  Dims shape = shapes[(turns || config.y_channels_first) && !trial.one_in(30) ? 0 : trial.below(3)];
  if (turns && shape.rank() == 3) std::swap(shape[1], shape[2]);

  const DType type = trial.one_in(3) ? DType::kFloat16 : DType::kFloat32;
  const auto plain = [](double noise) { return noise; };
  const auto either = [&] { return trial.one_in(4) ? DType::kFloat16 : DType::kFloat32; };
  const auto sometimes = [&](std::size_t odds, DType its_type, const Dims& its_shape) {
    return trial.one_in(odds) ? trial.tensor(its_type, its_shape, plain) : Tensor{};
  };
  const double offset = config.has_norm() && trial.one_in(3) ? 300 : 0;
  trial.inputs = {trial.tensor(type, shape, [=](double noise) { return noise + offset; })};
  for (std::size_t sibling = 0; sibling < kMaxSiblings; ++sibling) {
    const bool is_gated = sibling == 0 || (sibling == 1 && config.gate == MatMulGate::kSibling);
    const bool is_present = is_gated || trial.one_in(3);
    const std::int64_t n = is_gated ? sizes[2] * (config.halves() ? 2 : 1) : extra + 1 + trial.below(sizes[2]);
    const auto small = [k](double noise) { return noise / std::sqrt(k); };
    const Dims weights = config.transposed ? Dims{n, k} : Dims{k, n};
    trial.inputs.push_back(is_present ? trial.tensor(either(), weights, small) : Tensor{});
    trial.inputs.push_back(sometimes(is_present ? 2 : 100, either(), {n}));
    if (sibling > 0 && trial.one_in(is_present && !is_gated ? 2 : 100)) trial.wanted.push_back(sibling);
  }
  const Dims result = trial.plan(kMatMulFamily).gated;
  const Dims scales{trial.one_in(3) ? 1 : sizes[2]};
  trial.inputs.push_back(sometimes(3, either(), scales));
  trial.inputs.push_back(sometimes(2, type, trial.one_in(3) ? thinned(trial, result) : result));
  for (int i = 0; config.has_norm() && i < 2; ++i) trial.inputs.push_back(sometimes(2, either(), {k}));
  for (const std::size_t output : {3, 4}) {  // skip and Sum, then skip_bias and Normalized
    if (!config.has_norm()) break;
    trial.inputs.push_back(sometimes(turns ? 50 : 3, type, thinned(trial, shape)));
    if (trial.one_in(turns ? 50 : 2)) trial.wanted.push_back(output);
  }
  trial.check(reference_matmul(trial.plan(kMatMulFamily)), 1e-5);
}

}  // namespace ortnorm::test
