#include "cpu/matmul/writer.h"

#include <algorithm>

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

void Writer::multiply(gemm::StripProduct product, std::int64_t index, Range rows) const {
  const std::int64_t width = layout_.width();
  const Panel panel = layout_.panel(index);
  const bool is_gated = index < layout_.gated_panels();
  const int output = is_gated ? 0 : panel.sibling;
  if (results_.outputs[output].data == nullptr) return;
  const Range columns{is_gated ? index / 2 * width : panel.columns.first, panel.columns.count};
  const gemm::MatrixOf<void*> y = gemm::block(results_.outputs[output], rows, columns);
  const void* residual = nullptr;
  if (output == 0 && results_.residual != nullptr) {
    residual = advance(results_.residual, static_cast<char*>(y.data) - static_cast<char*>(results_.outputs[0].data));
  }
  float padded[2][gemm::kMaxStripWidth];
  const float* const scale = strip_of(output == 0 ? scale_ : nullptr, columns, width, padded[0]);
  product.bias = strip_of(biases_[panel.sibling], panel.columns, width, padded[1]);
  const bool opens_gate = is_gated && index % 2 == 0;
  if (!opens_gate) {
    product.upcoming[0] = y.data;
    product.upcoming[1] = residual;
    product.upcoming_bytes = y.row_stride * gemm::element_bytes(y.type);
  }

  const bool activates = config_.activation != Activation::kNone && (is_gated ? opens_gate : output == 0);
  if (!activates && !is_gated && y.type == DType::kFloat32 && (columns.count == width || columns.count == width / 2)) {
    product.c = static_cast<float*>(y.data);
    product.c_stride = y.row_stride;
    product.scale = scale;
    product.residual = static_cast<const float*>(residual);
    return kernels_.multiply(product);
  }
  kernels_.multiply(product);
  float* const strip = product.c;
  const std::int64_t count = rows.count * width;
  if (activates) loops_.activate(strip, config_.activation, config_.alpha, strip, count);
  if (opens_gate) return;
  const float nothing = -0.0F;  // adds nothing, even to -0
  if (is_gated) loops_.combine(strip, {strip - count, 1}, nothing, {&nothing, 0}, {&nothing, 0}, strip, count);
  kernels_.unpack(strip, scale, residual, y);
}

}  // namespace ortnorm::cpu::matmul
