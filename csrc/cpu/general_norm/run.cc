#include "cpu/general_norm/run.h"

#include <algorithm>
#include <optional>

#include "cpu/epilogue/epilogue.h"
#include "cpu/norm/prologue/prologue.h"
#include "cpu/norm/run.h"
#include "cpu/norm/source.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu {
namespace {

// Whether the norm comes down to one map for each plane, as a Prologue has it.
bool maps_planes(const GeneralPlan& plan) {
  const NormPlan& norm = plan.norm;
  const DType type = plan.head.x.type;
  return (type == DType::kFloat32 || type == DType::kFloat16) && plan.head.is_empty() && norm.by_channel() &&
         !norm.channels_last && !norm.config.training && !norm.narrow && norm.spatial() >= kMinRun &&
         norm.config.has_textbook_deviation();
}

// The epilogue maps each run as it reads it, so the norm's result is never written.
void run_on_planes(const GeneralPlan& plan, const Outputs& outputs, const Context& context) {
  const Prologue prologue(plan.norm, outputs[Out::kSum], context);
  const std::int64_t plane = plan.norm.spatial();
  const std::int64_t channels = plan.norm.channels();
  const auto load = [&](std::int64_t index, std::int64_t count, float* scratch) {
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t row = (index + done) / plane;
      const std::int64_t at = index + done - row * plane;
      const std::int64_t size = std::min(count - done, plane - at);
      prologue.read(row / channels, row % channels, at, size, scratch + done);
      done += size;
    }
    return scratch;
  };
  Epilogue<float>(plan.epilogue, context.isa).run(outputs[Out::kY], context.pool, load);
}

template <class C>
void run_in(const GeneralPlan& plan, const Outputs& outputs, const Context& context) {
  std::optional<Epilogue<C>> head;
  std::optional<Epilogue<C>> epilogue;
  Hooks hooks;
  const bool has_elements = plan.norm.shape.count() != 0;
  if (has_elements && !plan.head.is_empty()) hooks.head = &head.emplace(plan.head, context.isa);
  if (plan.epilogue.keeps_places()) {
    if (has_elements && !plan.epilogue.is_empty()) hooks.epilogue = &epilogue.emplace(plan.epilogue, context.isa);
    return run_norm_with(plan.norm, hooks, outputs, context);
  }
  if (plan.epilogue.shape.count() != 0 && maps_planes(plan)) return run_on_planes(plan, outputs, context);
  Scratch<C> result(plan.norm.shape.count());
  NormPlan norm = plan.norm;
  norm.y_type = kTypeOf<C>;
  Outputs first = outputs;
  first[Out::kY] = result.data();
  run_norm_with(norm, hooks, first, context);
  if (plan.epilogue.shape.count() == 0) return;
  Epilogue<C>(plan.epilogue, context.isa)
      .run(outputs[Out::kY], context.pool, [&](std::int64_t index, std::int64_t, C*) { return result.data() + index; });
}

}  // namespace

void run_general_norm(const GeneralPlan& plan, const Outputs& outputs, const Context& context) {
  (plan.epilogue.x.type == DType::kFloat64 ? run_in<double> : run_in<float>)(plan, outputs, context);
}

}  // namespace ortnorm::cpu
