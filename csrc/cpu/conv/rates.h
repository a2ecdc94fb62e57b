// Nanoseconds for each of an algorithm's counts, as benchmarks/cost.py fits them.
#pragma once

namespace ortnorm::cpu::conv {

// clang-format off
inline constexpr double kRates[][11] = {
    {0.19, 0.265, 0.459, 2.45, 0.127, 39.2, 4010.0, 0.0523, 0.0576, 0.0593, 0.177},  // planar
    {0.153, 0.86, 1.02, 1.73, 3.04, 6.5, 6160.0, 0.0, 0.0, 0.0, 0.0378},  // direct
    {0.208, 1.16, 2.35, 0.391, 0.409, 85.1, 6090.0, 0.0, 0.0, 0.162, 0.296},  // winograd
    {0.166, 20.9, 0.546, 2.3, 2.39, 4.14, 3550.0, 0.00998, 0.0, 0.0, 0.162},  // runs
    {0.0923, 0.305, 0.046, 0.446, 34.8, 0.0, 3650.0, 0.0107, 0.0195, 0.0399, 0.0},  // depthwise
    {0.402, 0.058, 1.1, 2.71, 20.4, 4.12, 3770.0, 0.0, 0.0, 0.0, 0.117},  // grouped
};
// clang-format on

}  // namespace ortnorm::cpu::conv
