// What the algorithms share that are GEMMs over tiles (tiling.h).
//
// A box is the tiles that are multiplied together (M), a panel the filters of one register tile (N), and a K block the
// channels that are summed in registers. A term is one product A B that is added to a C. Each box goes through three
// stages while it is in the cache, and an algorithm overrides a function in each:
//
//   1. pack_a     the tiles' windows become the matrices A             tasks.cc
//   2. multiply   for each panel of filters, each term and K block     products.cc
//   3. assemble   that panel's matrices C become rows of the output    outputs.cc
//
// In fast precision, rounded_products.cc takes the place of the second.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/reader.h"
#include "cpu/conv/tiled/partition.h"
#include "cpu/conv/tiled/rounded_b.h"

namespace ortnorm::cpu::conv {

class TiledGemm {
 public:
  TiledGemm(const TiledGemm&) = delete;
  TiledGemm& operator=(const TiledGemm&) = delete;
  virtual ~TiledGemm() = default;

  void run_all_boxes();

 protected:
  // `threads` is how many to make tasks for.
  TiledGemm(const Convolution& convolution, Tiling tiling, BoxSize (*size_for)(const Convolution&, const Tiling&),
            std::int64_t threads);

  // One K block of one term, for one panel. A panel's steps are numbered term by term.
  struct Step {
    std::int64_t panel;
    std::int64_t index;
    const Term& term;
    Range blocks;  // of channels
  };

  // Some rows of tiles of one slice and one block of filters.
  struct TileRows {
    const TileBox& box;
    const float* c;  // of the first tile and position
    std::int64_t position_stride;
    std::int64_t count;
    std::int64_t width;         // of the box, in outputs
    std::int64_t first_output;  // counted through the box: [samples][depth][height][width]
    std::int64_t outputs;
  };

  // Writes part `part` of the partition's `pack_parts`: those blocks of channels.
  virtual void pack_a(const TileBox& box, Range blocks, std::int64_t part, float* a) = 0;
  // The step's packed weights.
  virtual const float* packed_b(const Step& step) const = 0;
  // Runs `product`, which describes the first of those rows of positions, for all of them. `scratch` takes
  // b_row_floats().
  virtual void multiply(gemm::Product& product, const Step& step, Range rows, float* scratch) const = 0;
  // Gives [rows][width] vectors, as a rule at `vectors`. It may write up to a tile too many there. `scratch` takes as
  // many again, and the C of one row of tiles.
  virtual const float* assemble(const TileRows& rows, float* vectors, float* scratch) const = 0;

  // All three stages, for those panels. `next` is the box to prefetch meanwhile, or null.
  void run_box(const TileBox& box, Range panels, const TileBox* next);

  Step step(std::int64_t panel, std::int64_t index) const;
  std::int64_t steps() const { return static_cast<std::int64_t>(tiling_.terms.size()) * k_blocks_; }
  // The size of one position's B in a step, and of a row of positions.
  std::int64_t b_position_floats() const;
  std::int64_t b_row_floats() const { return tiling_.position_columns * b_position_floats(); }

  const Convolution& convolution_;
  const gemm::Kernels& kernels_;
  const Loops& loops_;
  const gemm::PackedB& b_;
  const std::int64_t lanes_;
  const Tiling tiling_;
  const Partition partition_;
  const Reader reader_;
  const RoundedB* rounded_ = nullptr;  // Once it is set, A is rounded too, and `multiply` is not called.

 private:
  // One panel's matrices C are [output positions][blocks of filters][M] vectors.
  struct CLayout {
    std::int64_t block_stride;
    std::int64_t position_stride;
    std::int64_t floats;
  };

  void run_waves();
  CLayout c_layout(const TileBox& box) const;
  std::int64_t a_floats(const TileBox& box) const;
  void run_panels(const TileBox& box, Range panels, const float* a, const TileBox* next) const;
  void multiply_panel(const TileBox& box, std::int64_t panel, Range rows, const float* a, float* c,
                      std::int64_t next_panel, std::vector<gemm::Span>& spans, float* scratch) const;
  std::int64_t rounded_floats(const TileBox& box) const;  // of one position's A
  void round_a(const TileBox& box, Range positions, float* a) const;
  void multiply_rounded(const TileBox& box, std::int64_t panel, Range positions, const float* a, float* c,
                        std::vector<gemm::Span>& spans) const;
  void prefetch_inputs(const TileBox& box, Range blocks, std::vector<gemm::Span>& spans) const;
  std::int64_t output_scratch_floats(const TileBox& box) const;
  void write_outputs(const TileBox& box, Range blocks, const float* c, float* scratch) const;

  const Writer writer_;
  const std::int64_t k_blocks_;
};

}  // namespace ortnorm::cpu::conv
