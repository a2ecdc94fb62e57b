#include "cpu/matmul/writer.h"

#include <algorithm>

#include "cpu/matmul/samples.h"
#include "cpu/norm/maps/table.h"

namespace ortnorm::cpu::matmul {
namespace {

// A strip's worth of a vector that has an element for each column, if there is such a vector.
const float* strip_of(const float* values, Range columns, std::int64_t width, float* padded) {
  if (values == nullptr) return nullptr;
  if (columns.count == width) return values + columns.first;
  std::fill(std::copy_n(values + columns.first, columns.count, padded), padded + width, 0.0F);
  return padded;
}

}  // namespace

Writer::Writer(const MatMulPlan& plan, const Layout& layout, const Results& results, const Isa& isa)
    : config_(plan.config),
      layout_(layout),
      results_(results),
      kernels_(loops_for<gemm::StripKernels>(isa)),
      loops_(loops_for<AllEpilogueLoops>(isa).float32) {
  for (int index = 0; index < kMaxSiblings; ++index) {
    if (const Tensor& bias = plan.biases[index]) biases_[index] = expand(isa, bias, bias.shape, scratch_[index]);
  }
  if (plan.output_scale) scale_ = expand(isa, plan.output_scale, {results.outputs[0].columns}, scratch_.back());
}

const void* Writer::residual_of(int output, const void* part) const {
  if (output != 0 || results_.residual == nullptr) return nullptr;
  return advance(results_.residual, static_cast<const char*>(part) - static_cast<char*>(results_.outputs[0].data));
}

void Writer::prepare(std::int64_t index, Range rows, gemm::StripProduct& product, Ending& ending) const {
  const std::int64_t width = layout_.width();
  const Panel panel = layout_.panel(index);
  const bool is_gated = ending.is_gated = index < layout_.gated_panels();
  const int output = is_gated ? 0 : panel.sibling;
  const gemm::MatrixOf<void*>& all = results_.outputs[output];
  ending.is_done = all.data == nullptr;
  if (ending.is_done) return;
  const Range columns{is_gated ? index / 2 * width : panel.columns.first, panel.columns.count};
  ending.output = output;
  ending.rows = rows;
  ending.columns = columns;
  ending.scale = strip_of(output == 0 ? scale_ : nullptr, columns, width, ending.padded[0]);
  ending.opens_gate = is_gated && index % 2 == 0;
  ending.activates = config_.activation != Activation::kNone && (is_gated ? ending.opens_gate : output == 0);
  product.bias = strip_of(biases_[panel.sibling], panel.columns, width, ending.padded[1]);
  if (ending.opens_gate || (output == 0 && config_.y_channels_first)) return;
  const gemm::MatrixOf<void*> y = gemm::block(all, rows, columns);
  product.upcoming[0] = y.data;
  product.upcoming[1] = residual_of(output, y.data);
  product.upcoming_bytes = y.row_stride * gemm::element_bytes(y.type);
  const bool is_whole = columns.count == width || columns.count == width / 2;
  ending.is_done = is_whole && !ending.activates && !is_gated && y.type == DType::kFloat32;
  if (!ending.is_done) return;
  product.c = static_cast<float*>(y.data);
  product.c_stride = y.row_stride;
  product.scale = ending.scale;
  product.residual = static_cast<const float*>(product.upcoming[1]);
}

void Writer::finish(const Ending& ending, float* strip) const {
  if (ending.is_done) return;
  const std::int64_t count = ending.rows.count * layout_.width();
  if (ending.activates) loops_.activate(strip, config_.activation, config_.alpha, strip, count);
  if (ending.opens_gate) return;
  const float nothing = -0.0F;  // adds nothing, even to -0
  if (ending.is_gated) loops_.combine(strip, {strip - count, 1}, nothing, {&nothing, 0}, {&nothing, 0}, strip, count);
  for_each_sample(results_.outputs[ending.output], ending.rows, ending.columns, [&](std::int64_t done, const auto& y) {
    kernels_.unpack(strip + done * layout_.width(), ending.scale, residual_of(ending.output, y.data), y);
  });
}

}  // namespace ortnorm::cpu::matmul
