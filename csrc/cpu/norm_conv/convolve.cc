// The tasks of one convolution.
#include <algorithm>

#include "cpu/norm_conv/job.h"
#include "cpu/norm_conv/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

std::int64_t input_floats(const Job& job) { return job.tiling.input_positions * job.cut.block(0).position_stride; }

// Pools give a thread neighbouring tasks, so each fetches the next block's input.
void run_blocks(const Job& job, const float* shared, const Pool& pool) {
  const Cut& cut = job.cut;
  const std::int64_t floats = input_floats(job);
  pool.for_each(cut.blocks, [&](std::int64_t index) {
    const Block block = cut.block(index);
    const Block next = cut.block(std::min(index + 1, cut.blocks - 1));
    float* inputs = workspace(Room::kInputs, floats);
    transform_inputs(job, block, {0, cut.groups}, inputs);
    make_outputs(job, block, {0, cut.bands}, inputs, shared, &next);
  });
}

class Waves {
 public:
  Waves(const Job& job, const float* shared, const Pool& pool) : job_(job), shared_(shared), pool_(pool) {}

  void run() const {
    for (std::int64_t first = 0; first < cut_.blocks; first += cut_.wave) {
      const Range blocks{first, std::min(cut_.wave, cut_.blocks - first)};
      for_parts(blocks, cut_.input_parts, [&](const Block& block, float* inputs, std::int64_t part) {
        transform_inputs(job_, block, part_of(cut_.groups, cut_.input_parts, part), inputs);
      });
      if (cut_.by_rows) {
        finish_by_rows(blocks);
        continue;
      }
      for_parts(blocks, cut_.bands, [&](const Block& block, const float* inputs, std::int64_t band) {
        make_outputs(job_, block, {band, 1}, inputs, shared_, nullptr);
      });
    }
  }

 private:
  // Calls f(block, its memory, part) for each part of each block.
  template <class F>
  void for_parts(Range blocks, std::int64_t parts, const F& f) const {
    pool_.for_each(blocks.count * parts, [&](std::int64_t task) {
      f(cut_.block(blocks.first + task / parts), memory_ + task / parts * block_floats_, task % parts);
    });
  }

  void finish_by_rows(Range blocks) const {
    const std::int64_t rows = job_.tiling.rows;
    for_parts(blocks, cut_.bands * rows, [&](const Block& block, float* inputs, std::int64_t part) {
      multiply_row(job_, block, part / rows, part % rows, inputs, shared_,
                   inputs + input_floats_ + part / rows * band_floats_);
    });
    for_parts(blocks, cut_.output_groups, [&](const Block& block, const float* inputs, std::int64_t group) {
      const float* band = inputs + input_floats_ + group / job_.loops.band * band_floats_;
      write_outputs(job_, block, {group, 1}, band + group % job_.loops.band * Products(job_, block).group_stride,
                    workspace(Room::kTask, output_room(job_, block)));
    });
  }

  const Job& job_;
  const float* shared_;
  const Pool& pool_;
  const Cut& cut_ = job_.cut;
  // A block's memory is its inputs and then, if the tasks are rows, each band's products.
  const std::int64_t input_floats_ = input_floats(job_);
  const std::int64_t band_floats_ = cut_.by_rows ? Products(job_, cut_.block(0)).floats : 0;
  const std::int64_t block_floats_ = input_floats_ + cut_.bands * band_floats_;
  float* const memory_ = workspace(Room::kInputs, cut_.wave* block_floats_);
};

}  // namespace

void convolve(const Geometry& geometry, const PackedWeights& weights, const Input& input, const Output& output,
              const Loops& loops, const Pool& pool, std::int64_t processors) {
  if (suits_planes(geometry, loops)) return convolve_planes(geometry, weights, input, output, loops, pool, processors);
  const Tiling tiling(geometry);
  const Cut cut(tiling, loops, processors);
  const Job job{loops, tiling, cut, weights, input, output};
  const float* shared = cut.shared_weights ? share_weights(job, pool) : nullptr;
  if (cut.wave == 0) return run_blocks(job, shared, pool);
  Waves(job, shared, pool).run();
}

}  // namespace ortnorm::cpu::conv
