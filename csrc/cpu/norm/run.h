// The CPU's entry points.
#pragma once

#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/pool.h"
#include "ops/norm/plan.h"

namespace ortnorm::cpu {

void run_norm(const NormPlan& plan, const Outputs& outputs, const Isa& isa, const Pool& pool);

// `shape` is plan_pow's. `result` may be the base itself.
void run_pow(const Tensor& base, const Tensor& exponent, const Dims& shape, void* result, const Isa& isa,
             const Pool& pool);

}  // namespace ortnorm::cpu
