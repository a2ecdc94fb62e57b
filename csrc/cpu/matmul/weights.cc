#include "cpu/matmul/weights.h"

#include <algorithm>

#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::matmul {
namespace {

// A panel streams from the second-level cache, so a K block can be long. Longer sums would round more.
constexpr std::int64_t kLongestBlock = 768;

}  // namespace

Layout::Layout(const MatMulConfig& config, const Siblings& weights, const Isa& isa)
    : config_(config),
      weights_(weights),
      kernels_(loops_for<gemm::StripKernels>(isa)),
      k_(config.k_of(weights[0].shape)),
      block_size_(ceil_div(ceil_div(k_, ceil_div(k_, kLongestBlock)), kMaxLanes) * kMaxLanes) {
  const std::int64_t columns = config.n_of(weights[0].shape);
  ends_[0] = config.gate == MatMulGate::kNone ? ceil_div(columns, width())
                                              : 2 * ceil_div(config.halves() ? columns / 2 : columns, width());
  for (int index = 1; index < kMaxSiblings; ++index) {
    const bool is_output = weights[index] && (index != 1 || config.gate != MatMulGate::kSibling);
    ends_[index] = ends_[index - 1] + (is_output ? ceil_div(config.n_of(weights[index].shape), width()) : 0);
  }
}

Panel Layout::panel(std::int64_t index) const {
  const auto strip = [&](std::int64_t number, std::int64_t offset, std::int64_t columns) {
    return Range{offset + number * width(), std::min(width(), columns - number * width())};
  };
  const int sibling = int{index >= ends_[0]} + int{index >= ends_[1]};
  const std::int64_t columns = config_.n_of(weights_[sibling].shape);
  if (index >= gated_panels()) return {sibling, strip(index - (sibling > 0 ? ends_[sibling - 1] : 0), 0, columns)};
  if (!config_.halves()) return {static_cast<int>(index % 2), strip(index / 2, 0, columns)};
  const bool in_first_half = (index % 2 == 0) == (config_.gate == MatMulGate::kFirstHalf);
  return {0, strip(index / 2, in_first_half ? 0 : columns / 2, columns / 2)};
}

void Layout::pack(Range ks, Range panels, float* to) const {
  for (std::int64_t index = panels.first; index < panels.end(); ++index, to += ks.count * width()) {
    const auto [sibling, columns] = panel(index);
    const Tensor& tensor = weights_[sibling];
    const gemm::Matrix stored{tensor.data, tensor.type, tensor.shape[0], tensor.shape[1], tensor.shape[1], 1};
    kernels_.pack(gemm::block(config_.transposed ? transposed(stored) : stored, ks, columns), 1, to, width());
  }
}

PackedWeights::PackedWeights(const MatMulConfig& config, const Node& node, const Isa& isa) {
  const Siblings weights = constant_weights(config, node);
  if (!weights[0]) return;
  const Layout layout(config, weights, isa);
  panels_ = layout.panels();
  const std::int64_t size = panels_ * layout.width() * config.k_of(weights[0].shape);
  prefer_huge_pages(values_.reserve(size), size * sizeof(float));
  for (std::int64_t block = 0; block < layout.blocks(); ++block) {
    layout.pack(layout.block(block), {0, panels_}, values_.data() + offset(layout, layout.block(block), 0));
  }
}

}  // namespace ortnorm::cpu::matmul
