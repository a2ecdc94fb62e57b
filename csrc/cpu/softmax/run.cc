#include "cpu/softmax/run.h"

#include <algorithm>

#include "cpu/runtime/convert.h"
#include "cpu/runtime/workspace.h"
#include "cpu/softmax/loops.h"

namespace ortnorm::cpu {

void run_softmax(const SoftmaxPlan& plan, const Outputs& outputs, const Context& context) {
  if (plan.x.shape.count() == 0) return;
  constexpr std::int64_t kStripFloats = 4096;  // A strip stays in the first-level cache, unless it is too narrow then.
  const auto& loops = loops_for<SoftmaxLoops>(context.isa);
  const auto run = plan.x.type == DType::kFloat16 ? loops.float16 : loops.float32;
  const std::int64_t width = std::clamp<std::int64_t>(kStripFloats / plan.middle / kMaxLanes * kMaxLanes, 2 * kMaxLanes,
                                                      SoftmaxStrip::kWidest);
  const std::int64_t strips = ceil_div(plan.inner, width);
  const std::int64_t floats = plan.middle * std::min(width, ceil_div(plan.inner, kMaxLanes) * kMaxLanes);
  context.pool.for_ranges(plan.outer * strips, floats * 4, [&](std::int64_t first, std::int64_t count) {
    float* const scratch = workspace(Workspace::kTask, floats);
    for (std::int64_t strip = first; strip < first + count; ++strip) {
      const std::int64_t column = strip % strips * width;
      const std::int64_t at = (strip / strips * plan.middle * plan.inner + column) * size_of(plan.x.type);
      run({advance(plan.x.data, at), advance(outputs[{}], at), plan.middle, std::min(width, plan.inner - column),
           plan.inner, scratch});
    }
  });
}

}  // namespace ortnorm::cpu
