// Nanoseconds for each of an algorithm's counts, as benchmarks/cost.py fits them.
#pragma once

namespace ortnorm::cpu::conv {

// clang-format off
inline constexpr double kRates[][11] = {
    {0.198, 0.197, 0.565, 2.51, 0.143, 41.3, 4250.0, 0.0428, 0.0661, 0.0881, 0.23},  // planar
    {0.157, 0.885, 1.16, 1.88, 3.81, 6.95, 6620.0, 0.0, 0.0, 0.00374, 0.0539},  // direct
    {0.19, 1.11, 3.57, 0.315, 0.839, 77.1, 6280.0, 0.0, 0.0309, 0.102, 0.0971},  // winograd
    {0.175, 22.8, 0.485, 2.52, 2.81, 4.51, 3790.0, 0.000769, 0.0, 0.0, 0.221},  // runs
    {0.108, 0.287, 0.0161, 0.489, 37.3, 0.0, 3610.0, 0.0192, 0.0268, 0.0542, 0.0},  // depthwise
    {0.425, 0.0921, 1.23, 2.62, 27.1, 4.24, 3720.0, 0.0, 0.0, 0.0204, 0.133},  // grouped
};
// clang-format on

}  // namespace ortnorm::cpu::conv
