// Matrix products that apply a norm as they pack their rows, and MatMul, which has none.
#pragma once

#include "core/family.h"
#include "ops/matmul/plan.h"

namespace ortnorm {

extern const Family<MatMulConfig, MatMulPlan> kMatMulFamily;

}  // namespace ortnorm
