// Nanoseconds for each of an algorithm's counts, as benchmarks/cost.py fits them.
#pragma once

namespace ortnorm::cpu::conv {

// clang-format off
inline constexpr double kRates[][13] = {
    {0.195, 0.292, 1.14, 1.7, 0.12, 37.6, 0.206, 7.23, 4190.0, 0.0268, 0.0574, 0.0695, 0.121},  // planar
    {0.172, 0.88, 1.07, 1.89, 2.81, 6.97, 0.0, 0.0, 4880.0, 0.0, 0.0, 0.0, 0.2},  // direct
    {0.222, 1.42, 2.46, 0.0, 0.136, 89.7, 0.0, 0.0, 5870.0, 0.0, 0.0, 0.216, 0.506},  // winograd
    {0.175, 23.2, 0.56, 2.36, 2.68, 4.33, 0.0, 0.0, 3790.0, 0.0, 0.0, 0.0303, 0.195},  // runs
    {0.0944, 0.307, 0.0987, 0.535, 10.5, 0.457, 0.0, 0.0, 3970.0, 0.0793, 0.0477, 0.0121, 0.0},  // depthwise
    {0.416, 0.0637, 1.21, 2.83, 23.0, 4.54, 0.0, 0.0, 3950.0, 0.0, 0.0, 0.0148, 0.16},  // grouped
};
// clang-format on

}  // namespace ortnorm::cpu::conv
