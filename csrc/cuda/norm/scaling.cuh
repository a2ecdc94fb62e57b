// From a set's statistics to the map that standardizes it, and to the outputs that report them.
#pragma once

#include "cuda/norm/job.h"
#include "cuda/norm/ranges.cuh"
#include "cuda/norm/sums.cuh"

namespace ortnorm::cuda {

// (x - center) * factor + offset standardizes x. The center is the mean rounded to R, and the offset makes up for that
// rounding, which would otherwise cost three digits at a mean of 10,000 standard deviations.
// A double needs no offset, and keeps in its place a power of two that x is multiplied by first: see ranges.cuh.
template <class R, int N>
struct Scaling {
  Pack<R, N> center, factor, offset;

  ORTNORM_DEVICE R standardize(R x, int i) const {
    if constexpr (std::is_same_v<R, double>) {
      return (x * offset.at[i] - center.at[i]) * factor.at[i];
    } else {
      return (x - center.at[i]) * factor.at[i] + offset.at[i];
    }
  }
};

// At the ends of float's range, x - center or the factor would overflow. Such a set is first multiplied by a power of
// two, and its Scaling describes the result. That has a negative factor as a mark, whose size tells which power it is.
template <class T>
inline constexpr bool kMayLeaveRange = std::is_same_v<T, float> || std::is_same_v<T, BFloat16>;
inline constexpr float kShrink = 0x1p-4F;  // leaves a factor below 2^24
inline constexpr float kGrow = 0x1p64F;    // leaves a factor above 2^36

ORTNORM_DEVICE double prescale_for(double mean, double factor) {
  if (factor > 0x1p100) return ::fabs(mean) < 1 ? kGrow : 1;
  return factor < 0x1p-100 || (::fabs(mean) > 0x1p100 && factor < 0x1p20) ? kShrink : 1;
}

ORTNORM_DEVICE double read_set(const PerSet& from, std::int64_t set) { return read<double>(from.data, from.type, set); }

inline __device__ __noinline__ void write_set(PerSet to, std::int64_t set, double value) {
  with_type<float>(to.type, [&](auto like) {
    using T = decltype(like);
    static_cast<T*>(to.data)[set] = convert<T>(value);
  });
}

ORTNORM_DEVICE void report(const Job& job, std::int64_t set, double mean, double variance, double factor) {
  const auto run = [&](const PerSet& to, const PerSet& old, double value) {
    if (to.data != nullptr) write_set(to, set, read_set(old, set) * job.momentum + value * (1 - job.momentum));
  };
  if (job.mean.data != nullptr) write_set(job.mean, set, mean);
  if (job.inv_std_dev.data != nullptr) write_set(job.inv_std_dev, set, factor);
  run(job.running_mean, job.given_mean, mean);
  run(job.running_var, job.given_var, variance);
}

// 1 / deviation, for data that has been multiplied by `power`.
ORTNORM_DEVICE double inverse_deviation(const Job& job, double moment, double power = 1) {
  const double inverse_root = ::rsqrt(moment + job.epsilon * power * power);
  if (job.plain_root) return inverse_root;
  const double root = __drcp_rn(inverse_root) * job.root_weight;
  const double deviation = (root < job.floor * power ? job.floor * power : root) + job.outer_epsilon * power;
  return deviation == 0 && job.keeps_zero ? __drcp_rn(power) : __drcp_rn(deviation);
}

// The scaling of a set. One thread for each set `reports`: it writes the outputs that hold statistics.
template <class T, std::enable_if_t<std::is_same_v<T, double>, int> = 0>
ORTNORM_DEVICE Scaling<double, 1> scaling_of(const Job& job, std::int64_t set, const Moments& moments, bool reports) {
  const bool given = job.statistics == Statistics::kGiven;
  double power = given ? 1 : power_of(moments);
  double mean = given ? read_set(job.given_mean, set) : moments.mean;
  const double variance = given ? read_set(job.given_var, set) : ::fabs(moments.squares) * job.set_share;
  if (power == kForHuge && variance == 0) {  // all that is left is epsilon, which that power would wipe out
    mean *= kForTiny;
    power = 1;
  }
  const double inverse = power == 1 ? 1 : (power < 1 ? kForTiny : kForHuge);
  const double factor = inverse_deviation(job, variance, power);
  if (!job.subtracts) mean = 0;
  if (reports) report(job, set, mean * inverse, variance * inverse * inverse, factor * power);
  if (given && ::fabs(mean) > 0x1p900) return {{{mean / 2}}, {{factor * 2}}, {{0.5}}};  // x - mean could overflow
  return {{{mean}}, {{factor}}, {{power}}};
}

template <class T, std::enable_if_t<!std::is_same_v<T, double>, int> = 0, class R = Real<T>>
ORTNORM_DEVICE Scaling<R, 1> scaling_of(const Job& job, std::int64_t set, const Moments& moments, bool reports) {
  const bool given = job.statistics == Statistics::kGiven;
  double mean = given ? read_set(job.given_mean, set) : moments.mean;
  const double variance = given ? read_set(job.given_var, set) : moments.squares * job.set_share;
  double factor = inverse_deviation(job, variance);
  if (!job.subtracts) mean = 0;
  if (reports) report(job, set, mean, variance, factor);
  const double power = kMayLeaveRange<T> ? prescale_for(mean, factor) : 1;
  if (power != 1) {
    mean *= power;
    factor *= power < 1 ? 1 / kShrink : 1 / kGrow;
  }
  const auto center = static_cast<R>(mean);
  const double rest = center - mean;
  // No rest means no offset, even with an infinite factor or mean.
  return {{{center}},
          {{static_cast<R>(power == 1 ? factor : -factor)}},
          {{static_cast<R>(::fabs(rest) > 0 ? rest * factor : 0)}}};
}

// The same in float alone. The sums must be trusted, which rules out the ends of the range.
ORTNORM_DEVICE Scaling<float, 1> scaling_of(const Job& job, std::int64_t set, const Spread& spread, bool reports) {
  const float square = spread.variance + static_cast<float>(job.epsilon);
  float factor = ::rsqrtf(square);
  if (!job.plain_root) {
    const float root = square * factor * static_cast<float>(job.root_weight);
    factor = 1 / (::fmaxf(root, static_cast<float>(job.floor)) + static_cast<float>(job.outer_epsilon));
  }
  if (reports) report(job, set, static_cast<double>(spread.shift) + spread.rest, spread.variance, factor);
  if (!job.subtracts) return {{{0}}, {{factor}}, {{0}}};
  const float center = spread.mean();
  return {{{center}}, {{factor}}, {{(center - spread.shift - spread.rest) * factor}}};
}

}  // namespace ortnorm::cuda
