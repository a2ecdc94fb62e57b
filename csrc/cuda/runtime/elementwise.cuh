// The grid and the loop of kernels that treat each element on its own.
#pragma once

#include <algorithm>

#include "cuda/runtime/launch.h"
#include "cuda/runtime/pack.cuh"

namespace ortnorm::cuda {

inline constexpr int kElementwiseThreads = 256;

inline Grid elementwise_grid(std::int64_t count) {
  return {std::min(ceil_div(count, kElementwiseThreads), kMaxBlocks), kElementwiseThreads};
}

template <class F>
ORTNORM_DEVICE void for_each_index(std::int64_t count, F f) {
  const std::int64_t stride = std::int64_t{gridDim.x} * kElementwiseThreads;
#pragma unroll 1
  for (std::int64_t index = std::int64_t{blockIdx.x} * kElementwiseThreads + threadIdx.x; index < count;
       index += stride) {
    f(index);
  }
}

}  // namespace ortnorm::cuda
