// The GEMMs of one box of tiles.
#include <algorithm>

#include "cpu/conv/tiled/tiled_gemm.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {

TiledGemm::Step TiledGemm::step(std::int64_t panel, std::int64_t index) const {
  const std::int64_t first = index % k_blocks_ * b_.k_block_vectors();
  return {panel,
          index,
          tiling_.terms[index / k_blocks_],
          {first, std::min(b_.k_block_vectors(), partition_.channel_blocks - first)}};
}

std::int64_t TiledGemm::b_position_floats() const {
  return staggered(b_.k_block_vectors() * lanes_ * b_.panel(0).count * lanes_);
}

TiledGemm::CLayout TiledGemm::c_layout(const TileBox& box) const {
  const std::int64_t block_stride = staggered((box.m() + lanes_) * lanes_);
  const std::int64_t position_stride = staggered(b_.panel(0).count * block_stride);
  return {block_stride, position_stride, tiling_.output_positions * position_stride};
}

void TiledGemm::run_panels(const TileBox& box, Range panels, const float* a, const TileBox* next) const {
  const CLayout layout = c_layout(box);
  float* const c = workspace(Workspace::kTask, layout.floats + std::max(b_row_floats(), output_scratch_floats(box)));
  float* const scratch = c + layout.floats;
  // A transposed convolution whose stride exceeds its kernel has positions that no term reaches.
  const auto is_first = [](const Term& term) { return !term.accumulate; };
  const std::int64_t reached = std::count_if(tiling_.terms.begin(), tiling_.terms.end(), is_first);
  if (reached * tiling_.position_rows * tiling_.position_columns < tiling_.output_positions)
    std::fill_n(c, layout.floats, 0.0F);

  std::vector<gemm::Span> spans;
  spans.reserve((b_.panel(0).count + ceil_div(partition_.channel_blocks, panels.count)) * lanes_ * box.samples.count);
  for (std::int64_t panel = panels.first; panel < panels.end(); ++panel) {
    const Range blocks = b_.panel(panel);
    // Each panel fetches its own outputs, and its share of the next box's inputs.
    spans.clear();
    if (next != nullptr) {
      for (std::int64_t sample = box.samples.first; sample < box.samples.end(); ++sample) {
        writer_.prefetch(sample, {blocks.first * lanes_, blocks.count * lanes_}, output_extent(tiling_, box), spans);
      }
      prefetch_inputs(*next, part_of(partition_.channel_blocks, panels.count, panel - panels.first), spans);
    }
    multiply_panel(box, panel, {0, tiling_.position_rows}, a, c, (panel + 1) % b_.panels(), spans, scratch);
    write_outputs(box, blocks, c, scratch);
  }
}

// For those rows of positions. Each step prefetches the operands of the next, and the last those of `next_panel`.
void TiledGemm::multiply_panel(const TileBox& box, std::int64_t panel, Range rows, const float* a, float* c,
                               std::int64_t next_panel, std::vector<gemm::Span>& spans, float* scratch) const {
  const Range positions{rows.first * tiling_.position_columns, rows.count * tiling_.position_columns};
  if (rounded_ != nullptr) return multiply_rounded(box, panel, positions, a, c, spans);
  const CLayout layout = c_layout(box);
  const auto terms = std::max<std::int64_t>(static_cast<std::int64_t>(tiling_.terms.size()), 1);
  gemm::Prefetch prefetch = gemm::prefetch_during(
      spans, terms * positions.count * box.m() * partition_.channel_blocks * lanes_ * b_.panel(panel).count);
  const auto a_of = [&](const Step& each) {
    return a + (each.term.input + positions.first) * box.position_stride + each.blocks.first * box.block_stride +
           (each.term.slice * box.tap_step + each.term.piece) * box.slice_rows * lanes_;
  };
  gemm::Product product{};
  product.a_k_stride = box.block_stride;
  product.a_batch_stride = box.position_stride;
  product.b_batch_stride = b_position_floats();
  product.c_n_stride = layout.block_stride;
  product.c_batch_stride = layout.position_stride;
  product.batch = tiling_.position_columns;
  product.m = box.m();
  product.n_vectors = b_.panel(panel).count;
  product.prefetch = &prefetch;
  for (std::int64_t index = 0; index < steps(); ++index) {
    const Step now = step(panel, index);
    const Step next = index + 1 < steps() ? step(panel, index + 1) : step(next_panel, 0);
    product.a = a_of(now);
    product.b = packed_b(now);
    product.c = c + (now.term.output + positions.first) * layout.position_stride;
    product.k_vectors = now.blocks.count;
    product.accumulate = now.term.accumulate || now.blocks.first > 0;
    product.next_a = a_of(next);
    gemm::prefetch_b(product, packed_b(next), next.blocks.count * lanes_ * b_.row_stride(next.panel), positions.count);
    multiply(product, now, rows, scratch);
  }
}

void TiledGemm::prefetch_inputs(const TileBox& box, Range blocks, std::vector<gemm::Span>& spans) const {
  if (tiling_.geometry.input_plane() == 0) return;  // It is all padding.
  Extent extent{};
  for (const int axis : {kDepth, kHeight, kWidth}) {
    const Axis& along = tiling_.geometry.axes[axis];
    const Tiles& tiles = tiling_.tiles[axis];
    const auto inside = [&](std::int64_t at) {
      return std::clamp<std::int64_t>(at / along.upsample, 0, along.input - 1);
    };
    const std::int64_t first = tiles.origin + box.tiles[axis].first * tiles.step;
    extent[axis] = {inside(first), inside(first + tiles.span(box.tiles[axis].count) - 1) + 1 - inside(first)};
  }
  for (std::int64_t sample = box.samples.first; sample < box.samples.end(); ++sample) {
    reader_.prefetch(sample, {blocks.first * lanes_, blocks.count * lanes_}, extent, spans);
  }
}

}  // namespace ortnorm::cpu::conv
