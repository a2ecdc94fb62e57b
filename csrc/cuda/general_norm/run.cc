// The head, the norm and the epilogue are launches of their own.
#include "cuda/general_norm/run.h"

#include "cuda/epilogue/run.h"
#include "cuda/general_norm/response.h"
#include "cuda/norm/run.h"

namespace ortnorm::cuda {
namespace {

// Writes what is to be normalized, and leaves that as the norm's X.
void run_head(EpiloguePlan head, NormPlan& norm, const Context& context) {
  const DType type = norm.in.x.type;
  void* const made = context.allocate(norm.shape.count() * size_of(type));
  if (norm.adds_or_repeats()) {
    EpiloguePlan sum;
    sum.x = norm.in.x;
    sum[EpilogueIn::kBias] = norm.in.skip;
    sum[EpilogueIn::kResidual] = norm.in.skip_bias;
    sum.y_type = type;
    sum.halved = norm.joined;
    sum.shape = norm.shape;
    launch_epilogue(sum, made, context);
    head.x.data = made;
  }
  if (!head.is_empty()) launch_epilogue(head, made, context);
  norm.in.x = {type, made, norm.shape};
  norm.in.skip = norm.in.skip_bias = {};
  norm.joined = norm.shape;
  norm.narrow = nullptr;
}

}  // namespace

void run_general_norm(const GeneralPlan& plan, const Outputs& outputs, const Context& context) {
  NormPlan norm = plan.norm;
  const std::int64_t count = norm.shape.count();
  const bool responds = norm.config.kind() == Kind::kResponse;
  if (count != 0 && (!plan.head.is_empty() || (responds && norm.has_addend()))) run_head(plan.head, norm, context);
  if (count != 0 && responds) return run_response(norm, outputs[Out::kY], context);
  if (count == 0 || plan.epilogue.is_empty()) return run_norm(norm, outputs, context);

  EpiloguePlan epilogue = plan.epilogue;
  norm.y_type = epilogue.x.type;
  Outputs first = outputs;
  if (!epilogue.keeps_places() || epilogue.y_type != epilogue.x.type)
    first[Out::kY] = context.allocate(count * size_of(norm.y_type));
  run_norm(norm, first, context);
  epilogue.x.data = first[Out::kY];
  launch_epilogue(epilogue, outputs[Out::kY], context);
}

}  // namespace ortnorm::cuda
