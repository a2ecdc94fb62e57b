#include "cpu/shape/run.h"

#include <algorithm>

namespace ortnorm::cpu {

void run_shape(const ShapePlan& plan, const Outputs& outputs, const Context& /*context*/) {
  std::copy(plan.sizes.begin(), plan.sizes.end(), static_cast<std::int64_t*>(outputs[{}]));
}

}  // namespace ortnorm::cpu
