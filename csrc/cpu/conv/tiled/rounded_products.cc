// The GEMMs of one box of tiles in fast precision. The rounded A follows the float32 one, as [input positions][rows].
#include "cpu/conv/tiled/tiled_gemm.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

std::int64_t rows_of_a(const Tiling& tiling, const TileBox& box) {
  return box.samples.count * box.slices * tiling.pieces * box.slice_rows;
}

// Rows have no gaps between them, since they stream through the caches.
std::int64_t row_stride(const gemm::RoundedDepth& depth, std::int64_t lanes) {
  return std::max(ceil_div(depth.words, lanes) * lanes, depth.words + depth.blocks);
}

}  // namespace

std::int64_t TiledGemm::rounded_floats(const TileBox& box) const {
  return ceil_div(rows_of_a(tiling_, box) * row_stride(rounded_->depth, lanes_), kMaxLanes) * kMaxLanes;
}

// What rounding refuses is for the algorithm to compute again.
void TiledGemm::round_a(const TileBox& box, Range positions, float* a) const {
  float* const rounded = a + tiling_.input_positions * box.position_stride;
  for (std::int64_t position = positions.first; position < positions.end(); ++position) {
    rounded_->kernels.round_rows({a + position * box.position_stride, rows_of_a(tiling_, box),
                                  tiling_.geometry.channels, lanes_, rounded_->of_data.of_k, box.block_stride - lanes_},
                                 rounded_->depth, rounded + position * rounded_floats(box),
                                 row_stride(rounded_->depth, lanes_), nullptr);
  }
}

void TiledGemm::multiply_rounded(const TileBox& box, std::int64_t panel, Range positions, const float* a, float* c,
                                 std::vector<gemm::Span>& spans) const {
  const CLayout layout = c_layout(box);
  const std::int64_t vectors = b_.panel(panel).count;
  const std::int64_t a_stride = rounded_floats(box);
  const auto terms = static_cast<std::int64_t>(tiling_.terms.size());
  gemm::Prefetch prefetch = gemm::prefetch_during(spans, positions.count * terms * ceil_div(vectors, 2) * box.m());
  gemm::StripProduct product{nullptr, row_stride(rounded_->depth, lanes_), 1, nullptr, box.m(), 0, 0, nullptr, lanes_};
  product.c_gap = layout.block_stride - lanes_;
  product.prefetch = spans.empty() ? nullptr : &prefetch;
  for (const Term& term : tiling_.terms) {
    product.a = a + tiling_.input_positions * box.position_stride + (term.input + positions.first) * a_stride +
                (term.slice * box.tap_step + term.piece) * box.slice_rows * product.a_row_stride;
    product.b = rounded_->first_strip(panel, term.weights, positions.first);
    for (std::int64_t position = positions.first; position < positions.end(); ++position, product.a += a_stride) {
      for (std::int64_t vector = 0; vector < vectors; vector += 2, product.b += rounded_->strip_floats) {
        product.columns = std::min<std::int64_t>(vectors - vector, 2) * lanes_;
        product.c = c + (term.output + position) * layout.position_stride + vector * layout.block_stride;
        product.residual = term.accumulate ? product.c : nullptr;
        product.next_b = product.b + rounded_->strip_floats;
        rounded_->kernels.multiply(product, rounded_->depth);
      }
    }
  }
}

}  // namespace ortnorm::cpu::conv
