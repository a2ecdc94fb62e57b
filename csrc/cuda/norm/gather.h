// Copies that put an unusual operand into a form that the norm kernels take.
#pragma once

#include <cstdint>

#include "core/tensor.h"
#include "cuda/runtime/device.h"

namespace ortnorm::cuda {

// Writes `from`, broadcast to `shape`, to `to`.
void expand(const Tensor& from, const Dims& shape, void* to, const Context& context);

// Writes `from` to `to` in runs of `run` elements that start `pitch` elements apart.
void scatter_runs(const Tensor& from, std::int64_t run, std::int64_t pitch, void* to, const Context& context);

}  // namespace ortnorm::cuda
