#include "cpu/matmul/weights.h"

#include <algorithm>
#include <vector>

#include "cpu/gemm/hand_made.h"
#include "cpu/gemm/rounded.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::matmul {
namespace {

// A panel streams from the second-level cache, so a K block can be long. Longer sums would round more.
constexpr std::int64_t kLongestBlock = 768;

// Even with K and N of gemm::kLeastRounded, so few weights gain less than rounding X costs.
constexpr std::int64_t kFewestRounded = 2048;

// K x N
gemm::Matrix matrix_of(const MatMulConfig& config, const Tensor& tensor) {
  const gemm::Matrix stored{tensor.data, tensor.type, tensor.shape[0], tensor.shape[1], tensor.shape[1], 1};
  return config.transposed ? transposed(stored) : stored;
}

bool suits_rounding(const gemm::Matrix& weights) {
  return std::min(weights.rows, weights.columns) >= gemm::kLeastRounded &&
         weights.rows * weights.columns >= kFewestRounded && !gemm::has_hand_made_column(weights);
}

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
  // A few rows at a time, whose pages and cache lines the panels share.
  constexpr std::int64_t kRowsAtOnce = 32;
  for (std::int64_t done = 0; done < ks.count; done += kRowsAtOnce) {
    const Range rows{ks.first + done, std::min(kRowsAtOnce, ks.count - done)};
    for (std::int64_t i = 0; i < panels.count; ++i) {
      const auto [sibling, columns] = panel(panels.first + i);
      float* const part = to + (i * ks.count + done) * width();
      if (columns.count < width()) std::fill_n(part, rows.count * width(), 0.0F);
      kernels_.pack(gemm::block(matrix_of(config_, weights_[sibling]), rows, columns), 1, part, width());
    }
  }
}

PackedWeights::PackedWeights(const MatMulConfig& config, const Node& node, const Isa& isa) {
  const Siblings weights = constant_weights(config, node);
  if (!weights[0]) return;
  const Layout layout(config, weights, isa);
  panels_ = layout.panels();
  std::vector<gemm::Matrix> matrices;
  for (const Tensor& tensor : weights) {
    if (tensor) matrices.push_back(matrix_of(config, tensor));
  }
  const gemm::RoundingKernels* const rounding = config.may_round ? gemm::rounding_for(isa) : nullptr;
  if (rounding != nullptr && std::all_of(matrices.begin(), matrices.end(), suits_rounding)) {
    if (auto balance = gemm::Balance::of(matrices, 1, isa)) {
      rounding_ = rounding;
      balance_ = std::move(*balance);
    }
  }
  pack(layout);
}

std::int64_t PackedWeights::panel_floats(const Layout& layout, std::int64_t block) const {
  const std::int64_t k = layout.block(block).count;
  return (rounding_ != nullptr ? gemm::panel_rows(gemm::rounded_depth(k)) : k) * layout.width();
}

void PackedWeights::pack(const Layout& layout) {
  auto made = std::make_shared<SharedFloats>(offset(layout, layout.blocks() - 1, panels_));
  prefer_huge_pages(made->values.data(), made->count * sizeof(float));
  const std::int64_t width = layout.width();
  const std::int64_t at_once = kColumnsAtOnce / width;
  Scratch<float> unrounded(rounding_ != nullptr ? layout.block(0).count * kColumnsAtOnce : 0);
  std::vector<std::int64_t> offsets(layout.block(0).count);
  for (std::int64_t k = 0; k < layout.block(0).count; ++k) offsets[k] = k * width;
  for (std::int64_t block = 0; block < layout.blocks(); ++block) {
    const Range ks = layout.block(block);
    for (std::int64_t first = 0; first < panels_; first += at_once) {
      const Range panels{first, std::min(at_once, panels_ - first)};
      float* const to = made->values.data() + offset(layout, block, first);
      layout.pack(ks, panels, rounding_ != nullptr ? unrounded.data() : to);
      for (std::int64_t i = 0; rounding_ != nullptr && i < panels.count; ++i) {
        const gemm::FloatPanel panel{unrounded.data() + i * ks.count * width, offsets.data(), ks.count, width,
                                     balance_.of_weights(ks.first)};
        rounding_->round_weights_panel(panel, gemm::rounded_depth(ks.count), to + i * panel_floats(layout, block));
      }
    }
  }
  packed_ = share(std::move(made));
}

}  // namespace ortnorm::cpu::matmul
