#include "cpu/gemm/balance.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/gemm/matrix.h"

namespace ortnorm::cpu::gemm {
namespace {

// Channels within this ratio of the strongest stay as they are: on trained weights, levelling those gains nothing.
constexpr double kOrdinary = 4;
// The largest column's norm becomes 2^24. Balancing multiplies it by at most 4 sqrt(N), and Winograd's transforms by
// 2^7.
constexpr int kLargestExponent = 24;

// Adds the squares of each row to `shares`, with every column scaled to a norm of 1, since a column's own units do not
// matter to rounding. Returns the largest squared norm of a column, which is infinite if a weight is not finite.
double add_shares(const Matrix& weights, const Isa& isa, std::vector<double>& shares) {
  const bool by_rows = weights.column_stride == 1 && weights.row_stride != 1;
  const Matrix stored = by_rows ? weights : transposed(weights);
  std::vector<double> line(stored.columns);
  const auto each_line_of_squares = [&](const auto& f) {
    for (std::int64_t index = 0; index < stored.rows; ++index) {
      read_as(isa, block(stored, {index, 1}, {0, 0}).data, stored.type, line.data(), stored.columns);
      for (double& weight : line) weight *= weight;
      f(index);
    }
  };
  double largest = 0;
  const auto inverse = [&](double squares) {
    largest = std::isnan(squares) ? HUGE_VAL : std::max(largest, squares);
    return squares > 0 ? 1 / squares : 0;
  };
  if (by_rows) {
    std::vector<double> columns(weights.columns);
    each_line_of_squares(
        [&](std::int64_t) { std::transform(line.begin(), line.end(), columns.begin(), columns.begin(), std::plus()); });
    std::transform(columns.begin(), columns.end(), columns.begin(), inverse);
    each_line_of_squares([&](std::int64_t row) {
      shares[row] += std::transform_reduce(line.begin(), line.end(), columns.begin(), 0.0);
    });
  } else {
    each_line_of_squares([&](std::int64_t) {
      const double factor = inverse(std::reduce(line.begin(), line.end()));
      for (std::size_t row = 0; row < line.size(); ++row) shares[row] += line[row] * factor;
    });
  }
  return largest;
}

}  // namespace

std::optional<Balance> Balance::of(const std::vector<Matrix>& weights, std::int64_t taps, const Isa& isa) {
  std::vector<double> shares(weights[0].rows);
  double largest = 0;
  for (const Matrix& matrix : weights) largest = std::max(largest, add_shares(matrix, isa, shares));
  if (largest < kLeastSquares || largest > kMostSquares) return std::nullopt;

  std::vector<double> norms(shares.size() / taps);
  for (std::size_t channel = 0; channel < norms.size(); ++channel) {
    const double* const own = &shares[channel * taps];
    norms[channel] = std::sqrt(std::reduce(own, own + taps));
  }
  const double ordinary = *std::max_element(norms.begin(), norms.end()) / kOrdinary;
  Balance balance;
  balance.unit_ = std::ldexp(1.0F, std::ilogb(largest) / 2 - kLargestExponent);
  balance.data_.resize(norms.size() + 2 * kMaxLanes);
  balance.weights_.resize(balance.data_.size());
  for (std::size_t channel = 0; channel < norms.size(); ++channel) {
    if (norms[channel] == 0) continue;
    balance.data_[channel] = std::clamp(static_cast<float>(norms[channel] / ordinary), kLeast, 1.0F);
    balance.weights_[channel] = 1 / (balance.data_[channel] * balance.unit_);
  }
  return balance;
}

Balance Balance::repeated(std::int64_t taps) const {
  Balance longer;
  longer.unit_ = unit_;
  for (std::size_t channel = 0; channel < data_.size(); ++channel) {
    longer.data_.insert(longer.data_.end(), taps, data_[channel]);
    longer.weights_.insert(longer.weights_.end(), taps, weights_[channel]);
  }
  return longer;
}

}  // namespace ortnorm::cpu::gemm
