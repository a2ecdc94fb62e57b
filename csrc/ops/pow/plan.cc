#include "ops/pow/plan.h"

#include "core/error.h"

namespace ortnorm {

Dims plan_pow(const Tensor& base, const Tensor& exponent) {
  if (!is_float(base.type) && base.type != DType::kInt32 && base.type != DType::kInt64) {
    fail<InvalidType>("Pow", "the base has type ", name_of(base.type), ", but it must be int32, int64 or a float type");
  }
  if (!is_float(exponent.type) && !is_integer(exponent.type)) {
    fail<InvalidType>("Pow", "the exponent has type ", name_of(exponent.type),
                      ", but it must be an integer or float type");
  }
  const std::optional<Dims> shape = broadcast(base.shape, exponent.shape);
  if (!shape) {
    fail("Pow", "the base has shape ", base.shape, " and the exponent ", exponent.shape, ", but they must broadcast");
  }
  check_size("Pow", *shape);
  return *shape;
}

}  // namespace ortnorm
