#include "cpu/pool/run.h"

#include "cpu/pool/loops.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu {

void run_pool(const PoolPlan& plan, const Outputs& outputs, const Context& context) {
  const std::int64_t planes = plan.shape.count();
  if (planes == 0) return;
  const std::int64_t plane = plan.x.shape.count() / planes;
  const std::int64_t element = size_of(plan.x.type);
  const auto& loops = loops_for<PoolLoops>(context.isa);
  const auto average = plan.x.type == DType::kFloat16 ? loops.float16 : loops.float32;
  context.pool.for_ranges(planes, plane * element, [&](std::int64_t first, std::int64_t count) {
    average(advance(plan.x.data, first * plane * element), count, plane, plane, advance(outputs[{}], first * element));
  });
}

}  // namespace ortnorm::cpu
