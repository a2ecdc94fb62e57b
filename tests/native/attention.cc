#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/attention/family.h"
#include "trial.h"

namespace ortnorm::test {
namespace {

// Where an element of one of the batch's matrices lies.
std::int64_t offset_of(const AttentionPlan& plan, const Strided& view, std::int64_t matrix, std::int64_t row,
                       std::int64_t column) {
  std::int64_t at = row * view.row_stride() + column * view.column_stride();
  const int heads = plan.batch.rank() - 1;
  for (int axis = heads; axis >= 0; matrix /= plan.batch[axis--]) {
    at += matrix % plan.batch[axis] / (axis == heads ? view.repeats : 1) * view.strides[axis];
  }
  return at;
}

void attend(const AttentionPlan& plan, std::int64_t matrix, std::int64_t query, std::vector<double>& y) {
  const auto element = [&](const Strided& view, std::int64_t row, std::int64_t column) {
    if (!view) return 0.0;
    const DType type = view.type == DType::kBool ? DType::kUInt8 : view.type;
    return read(view.data, type, offset_of(plan, view, matrix, row, column));
  };
  // The scores are small, so their powers need no shift.
  std::vector<double> powers(plan.keys);
  for (std::int64_t key = 0; key < plan.keys; ++key) {
    double score = 0;
    for (std::int64_t d = 0; d < plan.depth; ++d) score += element(plan.q, query, d) * element(plan.k, key, d);
    score = score * plan.config->scale + element(plan.bias, query, key);
    if (plan.condition && (element(plan.condition, query, key) != 0) == plan.config->fill_where) {
      score = read(plan.fill.data, plan.fill.type, 0);
    }
    powers[key] = std::exp(score + element(plan.mask, query, key));
  }
  const double sum = std::accumulate(powers.begin(), powers.end(), 0.0);
  if (plan.config->nan_to_zero && !(sum > 0)) return;
  for (std::int64_t column = 0; column < plan.width; ++column) {
    double& result = y[offset_of(plan, plan.y, matrix, query, column)];
    for (std::int64_t key = 0; key < plan.keys; ++key) result += powers[key] / sum * element(plan.v, key, column);
  }
}

Integers any_order(Trial& trial, int rank) {
  Integers order(rank);
  std::iota(order.begin(), order.end(), 0);
  for (int axis = 1; axis < rank; ++axis) std::swap(order[axis], order[axis - trial.below(axis + 1)]);
  return order;
}

// The shape of an input, with the attributes that make it seen as `seen`. Odd values that were chosen before stay.
Dims stored_as(Trial& trial, const std::string& name, Dims seen) {
  const int rank = seen.rank();
  for (int axis = 0; axis < rank - 2; ++axis) {
    if (trial.one_in(8)) seen[axis] = 1;
  }
  if (name != "q" && rank > 2 && seen[rank - 3] % 2 == 0 && trial.one_in(2)) {
    seen[rank - 3] /= 2;
    trial.attributes.emplace(name + "_repeats", std::int64_t{2});
  }
  Dims shape = seen;
  if (trial.one_in(2)) {
    const Integers order = any_order(trial, rank);
    for (int axis = 0; axis < rank; ++axis) shape[static_cast<int>(order[axis])] = seen[axis];
    trial.attributes.emplace(name + "_axes", order);
  }
  if (trial.one_in(3)) {
    const auto axis = static_cast<int>(trial.below(rank));
    const std::int64_t start = trial.below(3);
    trial.attributes.emplace(name + "_slice", Integers{axis, start, start + shape[axis]});
    shape[axis] += start + trial.below(2);
  }
  return shape;
}

}  // namespace

void try_attention(Trial& trial) {
  const Dims batches[] = {{1, 1}, {1 + trial.below(4), 1, 1}, {trial.below(3), 1 + trial.below(4), 1, 1}};
  Dims scores = batches[trial.below(std::size(batches))];
  const int rank = scores.rank();
  // Queries, keys, depth and width. One of them may be large.
  std::int64_t sizes[4];
  for (std::int64_t& size : sizes) size = trial.one_in(40) ? 0 : 1 + trial.below(trial.one_in(2) ? 4 : 20);
  if (trial.one_in(2)) sizes[trial.below(4)] = 1 + trial.below(256);
  if (trial.one_in(10)) sizes[1] += 400 / std::max<std::int64_t>(*std::max_element(sizes, sizes + 4) / 16, 1);
  const auto matrices = [&](int rows, int columns) {
    scores[rank - 2] = sizes[rows];
    scores[rank - 1] = sizes[columns];
    return scores;
  };

  const DType type = trial.one_in(3) ? DType::kFloat16 : DType::kFloat32;
  const auto plain = [](double noise) { return noise; };
  const auto masking = [](double noise) { return noise < -0.3 ? -HUGE_VAL : std::round(noise); };
  trial.inputs = {trial.tensor(type, stored_as(trial, "q", matrices(0, 2)), plain),
                  trial.tensor(type, stored_as(trial, "k", matrices(1, 2)), plain),
                  trial.tensor(type, stored_as(trial, "v", matrices(1, 3)), plain)};
  trial.inputs.resize(7);
  const auto like_scores = [&] { return thinned(trial, matrices(0, 1)); };
  if (trial.one_in(3)) trial.inputs[3] = trial.tensor(type, like_scores(), plain);
  const Dims flags = like_scores();
  std::vector<std::uint8_t> condition(flags.count());
  if (trial.one_in(3)) {
    const auto run = static_cast<std::size_t>(1 + trial.below(40));
    for (std::size_t i = 0; i < condition.size(); ++i) condition[i] = i / run % 2;
    trial.inputs[4] = {DType::kBool, condition.data(), flags};
    trial.inputs[5] = trial.tensor(type, {1}, masking);
  }
  if (trial.one_in(3)) trial.inputs[6] = trial.tensor(type, like_scores(), masking);
  if (trial.one_in(2)) trial.attributes.emplace("y_axes", any_order(trial, rank));

  const AttentionConfig config = kAttentionFamily.configure(trial.node());
  AttentionPlan plan = trial.plan(kAttentionFamily);
  plan.config = &config;  // The one that it was planned with is gone.
  Expected want;
  want[{}].resize(plan.shape.count());
  for (std::int64_t row = 0; row < plan.batch.count() * plan.queries; ++row) {
    attend(plan, row / plan.queries, row % plan.queries, want[{}]);
  }
  trial.check(want, 1e-5);
}

}  // namespace ortnorm::test
