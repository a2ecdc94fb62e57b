// Softmax along one axis, as in opset 13. The kernel is made for an axis that is not the last.
#pragma once

#include <cstdint>

#include "core/family.h"

namespace ortnorm {

struct SoftmaxConfig {
  std::int64_t axis;
};

// X is seen as [outer, middle, inner], and `middle` is the axis.
struct SoftmaxPlan {
  Tensor x;
  std::int64_t outer = 0;
  std::int64_t middle = 0;
  std::int64_t inner = 0;

  OutputSpec output(Code /*role*/) const { return {x.type, x.shape}; }
};

extern const Family<SoftmaxConfig, SoftmaxPlan> kSoftmaxFamily;

}  // namespace ortnorm
