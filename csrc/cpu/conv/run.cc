#include "cpu/conv/run.h"

#include "cpu/norm/run.h"

namespace ortnorm::cpu {

void run_norm_conv(const ConvPlan& plan, const Outputs& outputs, const ConvState& state, const Context& context) {
  const Outputs remaining = plan.norm.narrow ? write_narrow_outputs(plan.norm, outputs, context) : outputs;
  const Prologue prologue(plan.norm, remaining[Out::kSum], context, &state.maps);
  if (plan.shape.count() == 0) return;
  const Census::Count count(state.census, context);
  conv::Layer(plan, state.layer, count.context(), count.threads()).run(prologue, outputs[Out::kY]);
}

}  // namespace ortnorm::cpu
