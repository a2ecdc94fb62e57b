// The epilogue of a node's products: what becomes of each panel's sums.
#pragma once

#include <array>

#include "cpu/epilogue/loops.h"
#include "cpu/matmul/weights.h"

namespace ortnorm::cpu::matmul {

// Where the products go. The residual has the type and the layout of the first, or is null.
struct Results {
  std::array<gemm::MatrixOf<void*>, kMaxSiblings> outputs;  // as samples.h takes them; without data if unwanted
  const void* residual;
};

class Writer {
 public:
  Writer(const MatMulPlan& plan, const Layout& layout, const Results& results, const Isa& isa);

  // A panel's last K block, and what is left to do once it is multiplied.
  struct Ending {
    bool is_done;  // The sums are finished in their registers. Otherwise they go to the product's strip.
    bool activates;
    bool opens_gate;
    bool is_gated;
    int output;
    Range rows;
    Range columns;
    const float* scale;
    float padded[2][gemm::kMaxStripWidth];
  };
  // Gives `product` as much of the epilogue as it can do.
  void prepare(std::int64_t index, Range rows, gemm::StripProduct& product, Ending& ending) const;
  // The second panel of a gate finds the first's strip just before its own.
  void finish(const Ending& ending, float* strip) const;

 private:
  // The part of the residual, if any, for that part of an output.
  const void* residual_of(int output, const void* part) const;

  const MatMulConfig& config_;
  const Layout& layout_;
  const Results& results_;
  const gemm::StripKernels& kernels_;
  const EpilogueLoops<float>& loops_;
  std::array<Scratch<float>, kMaxSiblings + 1> scratch_;
  std::array<const float*, kMaxSiblings> biases_{};
  const float* scale_ = nullptr;
};

}  // namespace ortnorm::cpu::matmul
