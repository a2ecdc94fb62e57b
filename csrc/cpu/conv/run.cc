#include "cpu/conv/run.h"

#include "cpu/norm/run.h"

namespace ortnorm::cpu {

void run_norm_conv(const ConvPlan& plan, const Outputs& outputs, const ConvState& state, const Context& context) {
  const Outputs remaining = plan.norm.narrow ? write_narrow_outputs(plan.norm, outputs, context) : outputs;
  const Prologue prologue(plan.norm, remaining[Out::kSum], context);
  if (plan.shape.count() == 0) return;
  Census::Count count(state.census, context.pool);
  const Context counted{context.isa, count.pool(), context.allocator};
  conv::Layer(plan, state.layer, counted, count.threads()).run(prologue, outputs[Out::kY]);
}

}  // namespace ortnorm::cpu
