// The epilogue of a node's products: what becomes of each panel's sums.
#pragma once

#include <array>

#include "cpu/epilogue/loops.h"
#include "cpu/matmul/weights.h"

namespace ortnorm::cpu::matmul {

// Where the products go. The residual has the type and the layout of the first, or is null.
struct Results {
  std::array<gemm::MatrixOf<void*>, kMaxSiblings> outputs;  // without data if nobody wants one
  const void* residual;
};

class Writer {
 public:
  Writer(const MatMulPlan& plan, const Layout& layout, const Results& results, const Isa& isa);

  // Runs a panel's last K block, and finishes its sums: in their registers if it can, and else in the strip
  // `product.c`. The second panel of a gate finds the first's strip just before its own.
  void multiply(gemm::StripProduct product, std::int64_t index, Range rows) const;

 private:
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
