#include "cpu/matmul/run.h"

#include <algorithm>

#include "cpu/epilogue/epilogue.h"
#include "cpu/matmul/cut.h"
#include "cpu/matmul/reader.h"
#include "cpu/matmul/writer.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu {
namespace matmul {
namespace {

// Weights that are not packed yet are packed this many columns at a time, so that each row gives several cache lines.
constexpr std::int64_t kColumnsAtOnce = 64;

struct Job {
  const Layout& layout;
  const PackedWeights& packed;
  const Reader& reader;
  const Writer& writer;
  const gemm::StripKernels& kernels;
};

// Runs one panel, or two in a row. `first` is the product of the first, whose K block may be the last.
void run_panels(const Job& job, const gemm::StripProduct& first, Range panels, Range rows, bool is_last) {
  gemm::StripProduct products[] = {first, first};
  const std::int64_t strip = rows.count * first.c_stride;
  products[1].b += first.k * first.c_stride;
  products[1].c += strip;
  if (first.partial != nullptr) products[1].partial += strip;
  Writer::Ending endings[2];
  for (int i = 0; is_last && i < panels.count; ++i) job.writer.prepare(panels.first + i, rows, products[i], endings[i]);
  panels.count == 1 ? job.kernels.multiply(products[0]) : job.kernels.multiply_pair(products[0], products[1]);
  for (int i = 0; is_last && i < panels.count; ++i) job.writer.finish(endings[i], first.c + i * strip);
}

// For each K block, the rows are read, and then each panel runs down them.
void run_task(const Job& job, Range rows, Range panels) {
  const Layout& layout = job.layout;
  const std::int64_t width = layout.width();
  const std::int64_t blocks = layout.blocks();
  const std::int64_t strip = rows.count * width;
  const std::int64_t at_once = kColumnsAtOnce / width;
  float* const sums = workspace(Workspace::kTask, (blocks > 1 ? panels.count : 2) * strip);
  Rows source(job.reader, rows, panels.first == 0);
  for (std::int64_t block = 0; block < blocks; ++block) {
    const Range ks = layout.block(block);
    const float* const packed = job.packed.find(layout, ks, panels.first);
    float* const own = packed != nullptr ? nullptr : workspace(Workspace::kB, ks.count * kColumnsAtOnce);
    const auto [a, stride] = source.read(ks);
    for (std::int64_t done = 0, count = 0; done < panels.count; done += count) {
      const std::int64_t index = panels.first + done;
      const std::int64_t columns = layout.panel(index).columns.count;
      const bool pairs = rows.count <= job.kernels.few_rows && done % 2 == 0 && done + 1 < panels.count &&
                         columns + layout.panel(index + 1).columns.count == 2 * width;
      count = pairs ? 2 : 1;
      if (own != nullptr && done % at_once == 0) layout.pack(ks, {index, std::min(at_once, panels.count - done)}, own);
      const float* const b =
          own != nullptr ? own + done % at_once * ks.count * width : packed + done * ks.count * width;
      float* const c = sums + (blocks > 1 ? done : done % 2) * strip;
      gemm::StripProduct product{a, stride, 1, b, rows.count, ks.count, columns, c, width};
      if (block > 0) product.partial = c;
      if (own == nullptr) {
        const bool turns = done + 1 == panels.count && block + 1 < blocks;
        product.next_b = turns ? job.packed.find(layout, layout.block(block + 1), panels.first) : b + ks.count * width;
      }
      run_panels(job, product, {index, count}, rows, block + 1 == blocks);
    }
  }
}

void multiply(const MatMulPlan& plan, const Outputs& outputs, const Results& results, const MatMulState& state,
              const Context& context) {
  const Layout layout(plan.config, plan.weights, context.isa);
  const Reader reader(plan, outputs, context.isa);
  const Writer writer(plan, layout, results, context.isa);
  const Job job{layout, state.weights, reader, writer, loops_for<gemm::StripKernels>(context.isa)};
  Census::Count count(state.census, context.pool);
  const Cut cut(plan, layout, state.weights.find(layout, {}, 0) != nullptr, count.threads());
  count.pool().for_each(cut.tasks(), [&](std::int64_t task) { run_task(job, cut.rows(task), cut.panels(task)); });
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
