// The mean and spread of a set, in a form that merges without cancellation.
#pragma once

#include "core/types.h"

namespace ortnorm {

struct Moments {
  double count;
  double mean;
  double squares;  // sum of (x - mean)^2. For RMS statistics the mean is held at 0.

  ORTNORM_HOST_DEVICE double variance() const { return squares / count; }

  // The pairwise update of Chan, Golub and LeVeque. `other` must not be empty.
  ORTNORM_HOST_DEVICE void merge(const Moments& other) {
    const double gap = other.mean - mean;
    const double share = other.count / (count + other.count);
    mean += gap * share;
    squares += other.squares + gap * (gap * count * share);
    count += other.count;
  }
};

}  // namespace ortnorm
