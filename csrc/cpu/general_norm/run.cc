#include "cpu/general_norm/run.h"

#include <algorithm>
#include <optional>

#include "cpu/norm/run.h"
#include "cpu/norm/source.h"
#include "cpu/norm_conv/prologue.h"
#include "cpu/runtime/convert.h"
#include "cpu/tail/tail.h"

namespace ortnorm::cpu {
namespace {

// Whether the norm comes down to one map for each plane, which a convolution's prologue can find.
bool maps_planes(const GeneralPlan& plan) {
  const NormPlan& norm = plan.norm;
  const DType type = plan.head.x.type;
  return (type == DType::kFloat32 || type == DType::kFloat16) && plan.head.is_empty() && norm.by_channel() &&
         !norm.channels_last && !norm.config.training && !norm.narrow && norm.spatial() >= kMinRun &&
         norm.config.has_textbook_deviation();
}

// The tail maps each run as it reads it, so the norm's result is never written.
void run_on_planes(const GeneralPlan& plan, const Outputs& outputs, const Context& context) {
  const conv::Prologue prologue(plan.norm, outputs[Out::kSum], context);
  const conv::Input& input = prologue.input();
  const auto copy = conv::planes_of(loops_for<conv::Loops>(context.isa), input.type).copy;
  const std::int64_t plane = plan.norm.spatial();
  const std::int64_t channels = plan.norm.channels();
  const std::int64_t element = size_of(input.type);
  const auto load = [&](std::int64_t index, std::int64_t count, float* room) {
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t row = (index + done) / plane;
      const std::int64_t at = index + done - row * plane;
      const std::int64_t size = std::min(count - done, plane - at);
      const conv::Input::Channel& channel = input.channels[row % channels];
      const void* x = channel.data + row / channels * channel.sample_bytes + at * element;
      float spare[conv::kMaxLanes];  // a short copy writes a whole vector
      const bool is_short = size < conv::kMaxLanes;
      copy({&x, 1, size, input.map(row / channels, row % channels), {}, is_short ? spare : room + done, 0});
      if (is_short) std::copy_n(spare, size, room + done);
      done += size;
    }
    return room;
  };
  Tail<float>(plan.tail, context.isa).run(outputs[Out::kY], context.pool, load);
}

template <class C>
void run_in(const GeneralPlan& plan, const Outputs& outputs, const Context& context) {
  std::optional<Tail<C>> head;
  std::optional<Tail<C>> tail;
  Steps steps;
  const bool has_elements = plan.norm.shape.count() != 0;
  if (has_elements && !plan.head.is_empty()) steps.head = &head.emplace(plan.head, context.isa);
  if (plan.tail.keeps_places()) {
    if (has_elements && !plan.tail.is_empty()) steps.tail = &tail.emplace(plan.tail, context.isa);
    return run_norm_with(plan.norm, steps, outputs, context);
  }
  if (plan.tail.shape.count() != 0 && maps_planes(plan)) return run_on_planes(plan, outputs, context);
  Scratch<C> result(plan.norm.shape.count());
  NormPlan norm = plan.norm;
  norm.y_type = kTypeOf<C>;
  Outputs first = outputs;
  first[Out::kY] = result.data();
  run_norm_with(norm, steps, first, context);
  if (plan.tail.shape.count() == 0) return;
  Tail<C>(plan.tail, context.isa).run(outputs[Out::kY], context.pool, [&](std::int64_t index, std::int64_t, C*) {
    return result.data() + index;
  });
}

}  // namespace

void run_general_norm(const GeneralPlan& plan, const Outputs& outputs, const Context& context) {
  (plan.tail.x.type == DType::kFloat64 ? run_in<double> : run_in<float>)(plan, outputs, context);
}

}  // namespace ortnorm::cpu
