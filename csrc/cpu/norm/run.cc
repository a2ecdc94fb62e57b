#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/norm/run.h"
#include "cpu/norm/statistics/running.h"
#include "cpu/norm/walk/few_rows.h"
#include "cpu/norm/walk/job.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu {
namespace {

// Y has no elements, but there may still be sets, all empty. Their statistics are 0 / 0.
void report_empty(const NormPlan& plan, const Outputs& outputs, const Isa& isa) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  if (plan.config.training) {
    if (!plan.in.mean) return;
    const std::vector<Moments> batch(plan.channels(), Moments{0, kNan, 0});
    return write_running_statistics(plan, outputs, isa, batch.data());
  }
  for (const Out role : {Out::kMean, Out::kInvStdDev}) {
    if (outputs[role] == nullptr) continue;
    visit_float(plan.config.stash_type, [&](auto tag) {
      using T = decltype(tag);
      std::fill_n(static_cast<T*>(outputs[role]), plan.outer * plan.inner, narrow<T>(kNan));
    });
  }
}

template <class C>
void walk(const NormPlan& plan, Hooks hooks, const Outputs& outputs, const Isa& isa, const Pool& pool) {
  const Job<C> job(plan, hooks, outputs, isa, pool);
  if (plan.config.kind() == Kind::kBatch) {
    walk_batch(job);
  } else if (plan.config.kind() == Kind::kResponse) {
    walk_response(job);
  } else if (plan.channels_last) {
    walk_interleaved(job);
  } else if (!plan.by_channel() && plan.inner != 1) {
    walk_across(job);
  } else {
    walk_contiguous(job);
  }
  job.rescue.write(outputs, plan.y_type, hooks.epilogue, isa);
}

void run_sets(const NormPlan& plan, Hooks hooks, const Outputs& outputs, const Context& context) {
  if (plan.shape.count() == 0) return report_empty(plan, outputs, context.isa);
  (plan.in.x.type == DType::kFloat64 ? walk<double> : walk<float>)(plan, hooks, outputs, context.isa, context.pool);
}

}  // namespace

Outputs write_narrow_outputs(const NormPlan& plan, const Outputs& outputs, const Context& context) {
  Scratch<std::byte> unused;
  return plan.leave_only_y(
      outputs, [&](std::int64_t bytes) { return unused.reserve(bytes); },
      [&](const NormPlan& narrow, const Outputs& all) { run_sets(narrow, {}, all, context); });
}

void run_norm_with(const NormPlan& plan, Hooks hooks, const Outputs& outputs, const Context& context) {
  run_sets(plan, hooks, plan.narrow ? write_narrow_outputs(plan, outputs, context) : outputs, context);
}

void run_norm(const NormPlan& plan, const Outputs& outputs, const NormState& state, const Context& context) {
  if (run_few_rows(plan, outputs, state, context.isa)) return;
  if (state.scale.empty() && state.bias.empty()) return run_norm_with(plan, {}, outputs, context);
  NormPlan widened = plan;
  if (!state.scale.empty()) widened.in.scale = {DType::kFloat32, state.scale.data(), plan.in.scale.shape};
  if (!state.bias.empty()) widened.in.bias = {DType::kFloat32, state.bias.data(), plan.in.bias.shape};
  run_norm_with(widened, {}, outputs, context);
}

}  // namespace ortnorm::cpu
