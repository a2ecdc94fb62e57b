#include "cpu/tail/run.h"

#include "cpu/tail/tail.h"

namespace ortnorm::cpu {

void run_tail(const TailPlan& plan, const Outputs& outputs, const Context& context) {
  if (plan.shape.count() == 0) return;
  if (plan.x.type == DType::kFloat64) return Tail<double>(plan, context.isa).run(outputs[{}], context.pool);
  Tail<float>(plan, context.isa).run(outputs[{}], context.pool);
}

}  // namespace ortnorm::cpu
