// The right operands of a node's products, as one sequence of panels.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/gemm/balance.h"
#include "cpu/gemm/matrix.h"
#include "cpu/runtime/shared_floats.h"
#include "ops/matmul/plan.h"

namespace ortnorm::cpu::matmul {

// Weights are packed this many columns at a time, so that each row gives several cache lines.
inline constexpr std::int64_t kColumnsAtOnce = 128;

// Which columns of which product a panel holds.
struct Panel {
  int sibling;
  Range columns;
};

// The panels of Y come first, and then those of Y2 and Y3. With a gate, Y has two for each strip of its columns: the
// one to be activated, and the one that it multiplies.
class Layout {
 public:
  Layout(const MatMulConfig& config, const Siblings& weights, const Isa& isa);

  std::int64_t width() const { return kernels_.width; }
  std::int64_t panels() const { return ends_.back(); }
  std::int64_t gated_panels() const { return config_.gate != MatMulGate::kNone ? ends_[0] : 0; }
  Panel panel(std::int64_t index) const;

  // K blocks depend on K alone, so results do not depend on the thread count.
  std::int64_t blocks() const { return ceil_div(k_, block_size_); }
  Range block(std::int64_t index) const {
    return {index * block_size_, std::min(block_size_, k_ - index * block_size_)};
  }

  // Those panels of one K block, one after the other.
  void pack(Range ks, Range panels, float* to) const;

 private:
  const MatMulConfig& config_;
  const Siblings& weights_;
  const gemm::StripKernels& kernels_;
  std::int64_t k_;
  std::int64_t block_size_;
  std::array<std::int64_t, kMaxSiblings> ends_{};  // of each output's panels
};

// Constant weights, as [K block][panel], in float32 or rounded. Others are packed by each task that needs them.
class PackedWeights {
 public:
  PackedWeights(const MatMulConfig& config, const Node& node, const Isa& isa);

  // Whether they are all of that layout's.
  bool serve(const Layout& layout) const { return layout.panels() == panels_; }
  // Null if they are in float32.
  const gemm::RoundingKernels* rounding() const { return rounding_; }
  const gemm::Balance& balance() const { return balance_; }
  std::int64_t panel_floats(const Layout& layout, std::int64_t block) const;
  const float* at(const Layout& layout, std::int64_t block, std::int64_t panel) const {
    return packed_->values.data() + offset(layout, block, panel);
  }

 private:
  void pack(const Layout& layout);
  std::int64_t offset(const Layout& layout, std::int64_t block, std::int64_t panel) const {
    return block * panels_ * panel_floats(layout, 0) + panel * panel_floats(layout, block);
  }

  std::int64_t panels_ = 0;
  const gemm::RoundingKernels* rounding_ = nullptr;
  gemm::Balance balance_;
  std::shared_ptr<const SharedFloats> packed_;  // Layers may share weights, as ALBERT's do.
};

}  // namespace ortnorm::cpu::matmul
