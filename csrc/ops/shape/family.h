// Shape, with opset 15's `start` and `end`.
#pragma once

#include <cstdint>

#include "core/family.h"

namespace ortnorm {

struct ShapeConfig {
  std::int64_t start;
  std::int64_t end;
};

struct ShapePlan {
  Integers sizes;  // those to report

  std::int64_t count() const { return static_cast<std::int64_t>(sizes.size()); }
  OutputSpec output(Code /*role*/) const { return {DType::kInt64, {count()}}; }
};

extern const Family<ShapeConfig, ShapePlan> kShapeFamily;

}  // namespace ortnorm
