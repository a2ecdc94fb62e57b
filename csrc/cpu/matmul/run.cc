#include "cpu/matmul/run.h"

#include "cpu/epilogue/epilogue.h"
#include "cpu/matmul/cut.h"
#include "cpu/matmul/task.h"

namespace ortnorm::cpu {
namespace matmul {
namespace {

void multiply(const MatMulPlan& plan, const Outputs& outputs, const Results& results, const MatMulState& state,
              const Context& context) {
  const Layout layout(plan.config, plan.weights, context.isa);
  const Reader reader(plan, outputs, context.isa);
  const Writer writer(plan, layout, results, context.isa);
  const PackedWeights* const packed = state.weights.serve(layout) ? &state.weights : nullptr;
  const gemm::RoundingKernels* const rounding = packed != nullptr ? packed->rounding() : nullptr;
  const Job job{layout, packed, rounding, reader, writer, loops_for<gemm::StripKernels>(context.isa)};
  const Census::Count count(state.census, context);
  const Cut cut(plan, layout, packed != nullptr, rounding != nullptr, count.threads());
  count.context().pool.for_each(cut.tasks(),
                                [&](std::int64_t task) { run_task(job, cut.rows(task), cut.panels(task)); });
}

// A residual that broadcasts is added in a pass of its own, to V in float32.
void add_residual(const MatMulPlan& plan, const float* v, void* y, const Context& context) {
  EpiloguePlan epilogue;
  epilogue.x = {DType::kFloat32, v, plan.gated};
  epilogue[EpilogueIn::kResidual] = plan.residual;
  epilogue.y_type = plan.type();
  plan_epilogue(epilogue);
  Epilogue<float>(epilogue, context.isa).run(y, context.pool);
}

}  // namespace
}  // namespace matmul

void run_matmul(const MatMulPlan& plan, const Outputs& outputs, const MatMulState& state, const Context& context) {
  if (plan.rows == 0) return;
  const auto matrix = [&](Code role, std::int64_t columns) {
    return gemm::MatrixOf<void*>{outputs[role], plan.type(), plan.rows, columns, columns, 1};
  };
  const auto sibling = [&](Code role, const Tensor& weights) {
    return matrix(role, weights ? plan.config.n_of(weights.shape) : 0);
  };
  matmul::Results results{{matrix(Out::kY, plan.columns), sibling(MatMulOut::kY2, plan.weights[1]),
                           sibling(MatMulOut::kY3, plan.weights[2])},
                          plan.residual.data};
  if (plan.config.y_channels_first) {
    results.outputs[0] = {outputs[Out::kY], plan.type(), plan.plane(), plan.columns, 1, plan.plane()};
  }
  if (!plan.residual || plan.residual.shape.padded(plan.gated.rank()) == plan.gated) {
    return matmul::multiply(plan, outputs, results, state, context);
  }
  Scratch<float, 64> v(plan.gated.count());
  results.outputs[0].data = v.data();
  results.outputs[0].type = DType::kFloat32;
  results.residual = nullptr;
  matmul::multiply(plan, outputs, results, state, context);
  if (plan.shape.count() != 0) matmul::add_residual(plan, v.data(), outputs[Out::kY], context);
}

}  // namespace ortnorm::cpu
