// Any convolution by direct sums: a GEMM for each tap, whose A is the input as that tap sees it.
#pragma once

#include <vector>

#include "cpu/conv/tiled/tiled_gemm.h"

namespace ortnorm::cpu::conv {

class Direct : public TiledGemm {
 public:
  Direct(const Convolution& convolution, const Geometry& geometry, std::int64_t threads);

  // Only those outputs, of a convolution that is not transposed.
  void run_patches(std::vector<Patch> patches);

 private:
  void pack_a(const TileBox& box, Range blocks, std::int64_t part, float* a) override;
  const float* packed_b(const Step& step) const override;
  void multiply(gemm::Product& product, const Step& step, Range rows, float* scratch) const override;
  const float* assemble(const TileRows& rows, float* vectors, float* scratch) const override;
};

}  // namespace ortnorm::cpu::conv
