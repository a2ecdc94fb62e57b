#include "cpu/epilogue/run.h"

#include "cpu/epilogue/epilogue.h"

namespace ortnorm::cpu {

void run_epilogue(const EpiloguePlan& plan, const Outputs& outputs, const Context& context) {
  if (plan.shape.count() == 0) return;
  if (plan.x.type == DType::kFloat64) return Epilogue<double>(plan, context.isa).run(outputs[{}], context.pool);
  Epilogue<float>(plan, context.isa).run(outputs[{}], context.pool);
}

}  // namespace ortnorm::cpu
