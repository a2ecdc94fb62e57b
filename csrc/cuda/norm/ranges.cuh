// Moments of float64 data, whose squares can leave the range of the widest type that a GPU has.
//
// A share of such data is measured again, multiplied by a power of two. Its moments carry a mark that tells which, and
// a pooling first brings all its parts to the power of the largest.
#pragma once

#include "cuda/norm/moments.cuh"

namespace ortnorm::cuda {

inline constexpr double kForHuge = 0x1p-600;
inline constexpr double kForTiny = 0x1p600;

// The marks are two sign bits that moments do not need, so that those of the other types stay as they are.
ORTNORM_DEVICE Moments marked(const Moments& moments, double power) {
  if (power == 1) return moments;
  return {-moments.count, moments.mean, ::copysign(moments.squares, 1 - power)};
}

ORTNORM_DEVICE double power_of(const Moments& moments) {
  if (moments.count >= 0) return 1;
  return ::copysign(1.0, moments.squares) < 0 ? kForTiny : kForHuge;
}

// Without the mark, and as if measured with `power`, which must not be above their own.
ORTNORM_DEVICE Moments at_power(const Moments& moments, double power) {
  if (moments.count == 0) return moments;
  const double ratio = power_of(moments) == power ? 1 : (power_of(moments) == 1 || power == 1 ? kForHuge : 0);
  return {::fabs(moments.count), moments.mean * ratio, ::fabs(moments.squares) * ratio * ratio};
}

template <int N>
__device__ __noinline__ Moments measure_with_power(Share<double, N> share, bool centered, double power) {
  return marked(measure_in<double>(share, centered, [power](double x) { return x * power; }), power);
}

template <int N>
ORTNORM_DEVICE Moments measure(Share<double, N> share, bool centered, double epsilon) {
  if (share.first >= share.end) return {0, 0, 0};
  const Moments moments = measure_in<double>(share, centered);
  const double size = moments.mean * moments.mean + ::fabs(moments.squares);
  if (size < 0x1p800 && (size > 0x1p-800 || ::fabs(epsilon) > 0x1p-700)) return moments;
  return measure_with_power(share, centered, size < 1 ? kForTiny : kForHuge);
}

// `pool`, for the moments of data of type T.
template <class T, class Parts>
ORTNORM_DEVICE Moments pool_as(const Team& team, double count, bool centered, Parts mine) {
  if constexpr (std::is_same_v<T, double>) {
    constexpr double kHugeVote = 0x1p64;  // more than all ordinary parts have together
    double votes[1] = {0};
    mine([&](const Moments& part) { votes[0] += part.count > 0 ? 1 : (power_of(part) == kForHuge ? kHugeVote : 0); });
    team.sum(votes, {&Moments::count});
    if (team.size > kWarp) __syncthreads();  // before the pooling writes that field again
    const double power = votes[0] >= kHugeVote ? kForHuge : (votes[0] > 0 ? 1 : kForTiny);
    const auto alike = [&](auto f) { mine([&](const Moments& part) { f(at_power(part, power)); }); };
    return marked(pool(team, count, centered, alike), power);
  } else {
    return pool(team, count, centered, mine);
  }
}

// The same for parts that lie in an array.
template <class T>
ORTNORM_DEVICE Moments pool_array(const Team& team, double count, bool centered, const Moments* parts,
                                  std::int64_t length) {
  return pool_as<T>(team, count, centered, [&](auto f) {
#pragma unroll 1
    for (std::int64_t index = team.lane(); index < length; index += team.size) f(parts[index]);
  });
}

}  // namespace ortnorm::cuda
