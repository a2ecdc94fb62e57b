// Nanoseconds for each of an algorithm's counts, as benchmarks/cost.py fits them.
#pragma once

namespace ortnorm::cpu::conv {

// clang-format off
inline constexpr double kRates[][11] = {
    {0.19, 0.2, 0.646, 2.35, 0.123, 39.9, 3930.0, 0.0383, 0.0584, 0.0587, 0.202},  // planar
    {0.164, 0.814, 1.04, 1.69, 2.45, 7.17, 4540.0, 0.0, 0.0, 0.0, 0.17},  // direct
    {0.207, 1.2, 2.59, 0.135, 0.409, 87.4, 5170.0, 0.0, 0.0, 0.135, 0.309},  // winograd
    {0.168, 21.3, 0.484, 2.13, 2.4, 4.13, 3560.0, 0.0151, 0.0, 0.00211, 0.172},  // runs
    {0.091, 0.279, 0.119, 0.401, 34.8, 0.0, 3620.0, 0.0167, 0.0524, 0.0315, 0.0},  // depthwise
    {0.405, 0.0702, 1.03, 2.87, 21.7, 4.11, 3740.0, 0.0, 0.0, 0.0, 0.102},  // grouped
};
// clang-format on

}  // namespace ortnorm::cpu::conv
