// Sharing the boxes of tiles out among threads.
#include <algorithm>
#include <utility>

#include "cpu/conv/tiled/tiled_gemm.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {

TiledGemm::TiledGemm(const Convolution& convolution, Tiling tiling,
                     BoxSize (*size_for)(const Convolution&, const Tiling&), std::int64_t threads)
    : convolution_(convolution),
      kernels_(loops_for<gemm::Kernels>(convolution.isa)),
      loops_(loops_for<Loops>(convolution.isa)),
      b_(convolution.weights.packed),
      lanes_(kernels_.lanes),
      tiling_(std::move(tiling)),
      partition_(tiling_, size_for(convolution, tiling_), kernels_, b_.panels(), threads),
      reader_(tiling_.geometry, convolution.input, convolution.isa),
      writer_(tiling_.geometry, convolution.output, convolution.isa),
      k_blocks_(ceil_div(partition_.channel_blocks, b_.k_block_vectors())) {}

// Pools give a thread neighbouring tasks, so each prefetches the next box.
void TiledGemm::run_all_boxes() {
  if (partition_.wave != 0) return run_waves();
  const std::int64_t boxes = partition_.boxes;
  convolution_.pool.for_each(boxes * partition_.copies, [&](std::int64_t task) {
    TileBox box = partition_.box(task % boxes);
    const TileBox next = partition_.box(std::min(box.index + 1, boxes - 1));
    box.index = task;
    run_box(box, part_of(b_.panels(), partition_.copies, task / boxes), boxes > 1 ? &next : nullptr);
  });
}

std::int64_t TiledGemm::a_floats(const TileBox& box) const {
  return tiling_.input_positions * (box.position_stride + (rounded_ != nullptr ? rounded_floats(box) : 0));
}

void TiledGemm::run_box(const TileBox& box, Range panels, const TileBox* next) {
  float* const a = workspace(Workspace::kA, a_floats(box));
  pack_a(box, {0, partition_.channel_blocks}, 0, a);
  if (rounded_ != nullptr) round_a(box, {0, tiling_.input_positions}, a);
  run_panels(box, panels, a, next);
}

void TiledGemm::run_waves() {
  // A box's memory is its A and then, if the tasks are rows, each panel's C.
  const TileBox largest = partition_.box(0);
  const std::int64_t c_offset = a_floats(largest);
  const std::int64_t c_floats = partition_.by_rows ? c_layout(largest).floats : 0;
  const std::int64_t box_floats = c_offset + b_.panels() * c_floats;
  float* const memory = workspace(Workspace::kA, partition_.wave * box_floats);
  const std::int64_t panel_blocks = b_.panel(0).count;

  for (std::int64_t first = 0; first < partition_.boxes; first += partition_.wave) {
    // Runs task(box, its memory, part) for each part of each box of the wave.
    const auto for_parts = [&](std::int64_t parts, const auto& task) {
      convolution_.pool.for_each(std::min(partition_.wave, partition_.boxes - first) * parts, [&](std::int64_t index) {
        task(partition_.box(first + index / parts), memory + index / parts * box_floats, index % parts);
      });
    };
    for_parts(partition_.pack_parts, [&](const TileBox& box, float* a, std::int64_t part) {
      pack_a(box, part_of(partition_.channel_blocks, partition_.pack_parts, part), part, a);
    });
    if (rounded_ != nullptr) {
      const std::int64_t parts = std::min(partition_.pack_parts, tiling_.input_positions);
      for_parts(parts, [&](const TileBox& box, float* a, std::int64_t part) {
        round_a(box, part_of(tiling_.input_positions, parts, part), a);
      });
    }
    if (!partition_.by_rows) {
      for_parts(b_.panels(), [&](const TileBox& box, const float* a, std::int64_t panel) {
        run_panels(box, {panel, 1}, a, nullptr);
      });
      continue;
    }
    for_parts(b_.panels() * tiling_.position_rows, [&](const TileBox& box, float* a, std::int64_t part) {
      const std::int64_t panel = part / tiling_.position_rows;
      std::vector<gemm::Span> no_spans;
      multiply_panel(box, panel, {part % tiling_.position_rows, 1}, a, a + c_offset + panel * c_floats, panel, no_spans,
                     workspace(Workspace::kTask, b_row_floats()));
    });
    for_parts(b_.panel(b_.panels() - 1).end(), [&](const TileBox& box, const float* a, std::int64_t block) {
      const float* c =
          a + c_offset + block / panel_blocks * c_floats + block % panel_blocks * c_layout(box).block_stride;
      write_outputs(box, {block, 1}, c, workspace(Workspace::kTask, output_scratch_floats(box)));
    });
  }
}

}  // namespace ortnorm::cpu::conv
