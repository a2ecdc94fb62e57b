#include "cpu/attention/run.h"

#include <algorithm>
#include <cstring>

#include "cpu/attention/head.h"

namespace ortnorm::cpu {
namespace {

// In multiply-adds. A task is worth handing to another thread from the first on, and worth cutting in two from the
// second.
constexpr double kLeastWork = 100e3;
constexpr double kAmpleWork = 8e6;

// Whole rounds of the threads. The cut has no say in the result's bits.
std::int64_t count_tasks(double work, std::int64_t units, std::int64_t threads) {
  const auto rounds = static_cast<std::int64_t>(std::clamp(work / kAmpleWork / static_cast<double>(threads), 1.0, 4.0));
  const auto worth = static_cast<std::int64_t>(std::clamp(work / kLeastWork, 1.0, static_cast<double>(units)));
  return threads == 1 ? 1 : std::min(rounds * threads, worth);
}

}  // namespace

void run_attention(const AttentionPlan& plan, const Outputs& outputs, const AttentionState& state,
                   const Context& context) {
  if (plan.shape.count() == 0) return;
  if (plan.keys == 0) {
    std::memset(outputs[{}], 0, plan.shape.count() * size_of(plan.y.type));
    return;
  }
  const std::int64_t width = loops_for<gemm::StripKernels>(context.isa).width;
  const bool one_by_one = attention::suits_one_by_one(plan, width);
  // A unit is a strip of one head's queries.
  const std::int64_t per_head = ceil_div(plan.queries, width);
  const std::int64_t units = plan.batch.count() * per_head;
  const std::int64_t at_once = attention::most_queries(plan) / width;
  const double work = static_cast<double>(units) * static_cast<double>(one_by_one ? 4 * plan.queries : width) *
                      static_cast<double>(plan.keys + width) * static_cast<double>(plan.depth + plan.width);
  const Census::Count count(state.census, context);
  const std::int64_t tasks = count_tasks(work, units, count.threads());
  count.context().pool.for_each(tasks, [&](std::int64_t task) {
    const Range own = part_of(units, tasks, task);
    for (std::int64_t unit = own.first; unit < own.end();) {
      const attention::Head head(plan, outputs[{}], unit / per_head, context.isa);
      const std::int64_t first = unit % per_head;
      const std::int64_t left = std::min(per_head - first, own.end() - unit);
      const std::int64_t strips = ceil_div(left, ceil_div(left, at_once));
      const Range queries{first * width, std::min(strips * width, plan.queries - first * width)};
      one_by_one ? attend_one_by_one(head) : attend_in_blocks(head, queries);
      unit += strips;
    }
  });
}

}  // namespace ortnorm::cpu
