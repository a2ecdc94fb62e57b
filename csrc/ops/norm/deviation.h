// What a norm divides by:
//
//   deviation = max(sqrt(weight * moment + epsilon), floor) + outer_epsilon
//
// The moment is a set's variance or its mean square. The defaults are the textbook norms'.
#pragma once

#include <cstdint>

namespace ortnorm {

enum class Statistic : std::uint8_t {
  kCentered,    // (x - mean) / deviation, of the variance
  kUncentered,  // x / deviation, of the variance
  kSquare,      // x / deviation, of the mean square
};

// The weight for a set of n: 1, n / (n - 1), or n.
enum class Average : std::uint8_t { kMean, kUnbiased, kSum };

struct Deviation {
  Statistic statistic = Statistic::kCentered;
  Average average = Average::kMean;
  double floor = 0;
  double outer_epsilon = 0;
  bool keeps_zero = false;  // a deviation of 0 counts as 1

  double weight(std::int64_t count) const {
    const auto n = static_cast<double>(count);
    if (average == Average::kMean) return 1;
    return average == Average::kSum ? n : n / (n - 1);
  }
};

}  // namespace ortnorm
