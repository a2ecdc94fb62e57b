// Describes tensors to the norm kernels, by copying those that do not fit an Operand into a form that does.
#pragma once

#include "cuda/norm/job.h"
#include "cuda/runtime/device.h"
#include "ops/norm/plan.h"

namespace ortnorm::cuda {

// A dense [planes, lines, width] array; absent if `data` is null.
Operand dense_operand(const void* data, DType type, std::int64_t lines, std::int64_t width);

// A tensor that broadcasts to `shape`, which holds the view's elements in the view's order.
Operand broadcast_operand(const Tensor& tensor, const Dims& shape, const View& view, const Context& context);

// Fills in job.parts from X and the inputs joined to it. job.view must be set.
void describe_source(const NormPlan& plan, void* y, Job& job, const Context& context);

}  // namespace ortnorm::cuda
