// The tasks of one convolution.
#include <algorithm>
#include <atomic>
#include <vector>

#include "cpu/norm_conv/job.h"
#include "cpu/norm_conv/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

std::int64_t input_floats(const Job& job, const Block& block) {
  return job.tiling.input_positions * block.position_stride;
}

// Direct sums need none.
std::int64_t field_size(const Job& job, const Block& block) {
  return job.tiling.winograd() ? Field(job.tiling, block).count : 0;
}

Verdict screen_block(const Job& job, const Block& block, Magnitude* fields, std::int64_t parts) {
  return job.tiling.winograd() ? screen(job.tiling, block, job.loops, fields, parts) : Verdict{};
}

// Pools give a thread neighbouring tasks, so each fetches the next block's input.
void run_blocks(const Job& job, const float* shared, const Pool& pool, std::vector<Verdict>& verdicts) {
  const Cut& cut = job.cut;
  const std::int64_t floats = input_floats(job, cut.block(0));
  pool.for_each(cut.blocks, [&](std::int64_t index) {
    const Block block = cut.block(index);
    const Block next = cut.block(std::min(index + 1, cut.blocks - 1));
    float* inputs = workspace(Room::kInputs, floats);
    Scratch<Magnitude, 16384> field(field_size(job, block));
    transform_inputs(job, block, {0, cut.groups}, inputs, field.data());
    verdicts[index] = screen_block(job, block, field.data(), 1);
    make_outputs(job, block, verdicts[index], {0, cut.bands}, inputs, shared, &next);
  });
}

// Overwrites what Winograd's algorithm gave for those outputs.
void run_directly(const Job& winograd, std::vector<Box>& boxes, const Pool& pool, std::int64_t processors) {
  const Tiling tiling(winograd.tiling.geometry.direct());
  const Cut cut(tiling, winograd.loops, 1);
  const Job job{winograd.loops, tiling, cut, winograd.weights, winograd.input, winograd.output};
  join_boxes(boxes, cut.block(0).count(), tiling.tiles[kDepth].window == 1);
  const auto count = static_cast<std::int64_t>(boxes.size());
  const std::int64_t parts = std::min(cut.bands, ceil_div(processors, count));
  pool.for_each(count * parts, [&](std::int64_t task) {
    const Box& box = boxes[task / parts];
    const Block block = cut.block(box[0], {box[1], box[2], box[3]});
    float* inputs = workspace(Room::kInputs, input_floats(job, block));
    transform_inputs(job, block, {0, cut.groups}, inputs, nullptr);
    make_outputs(job, block, {}, part_of(cut.bands, parts, task % parts), inputs, nullptr, nullptr);
  });
}

class Waves {
 public:
  Waves(const Job& job, const float* shared, const Pool& pool, std::vector<Verdict>& verdicts)
      : job_(job), shared_(shared), pool_(pool), verdicts_(verdicts) {}

  void run() const {
    for (std::int64_t first = 0; first < cut_.blocks; first += cut_.wave) {
      const Range blocks{first, std::min(cut_.wave, cut_.blocks - first)};
      read(blocks);
      if (cut_.by_rows) {
        finish_by_rows(blocks);
        continue;
      }
      for_parts(blocks, cut_.bands, [&](std::int64_t index, const float* inputs, std::int64_t band) {
        make_outputs(job_, cut_.block(index), verdicts_[index], {band, 1}, inputs, shared_, nullptr);
      });
    }
  }

 private:
  // Calls f(a block's index, its memory, part) for each part of each block.
  template <class F>
  void for_parts(Range blocks, std::int64_t parts, const F& f) const {
    pool_.for_each(blocks.count * parts, [&](std::int64_t task) {
      f(blocks.first + task / parts, memory_ + task / parts * block_floats_, task % parts);
    });
  }

  // The task that is the last to read a block screens it.
  void read(Range blocks) const {
    const std::int64_t parts = cut_.input_parts;
    const std::int64_t most = parts * field_size(job_, cut_.block(0));
    Scratch<Magnitude, 16384> all(blocks.count * most);
    std::vector<std::atomic<std::int64_t>> done(blocks.count);
    for_parts(blocks, parts, [&](std::int64_t index, float* inputs, std::int64_t part) {
      const Block block = cut_.block(index);
      Magnitude* fields = all.data() + (index - blocks.first) * most;
      transform_inputs(job_, block, part_of(cut_.groups, parts, part), inputs, fields + part * field_size(job_, block));
      if (++done[index - blocks.first] == parts) verdicts_[index] = screen_block(job_, block, fields, parts);
    });
  }

  void finish_by_rows(Range blocks) const {
    const std::int64_t rows = job_.tiling.rows;
    for_parts(blocks, cut_.bands * rows, [&](std::int64_t index, float* inputs, std::int64_t part) {
      multiply_row(job_, cut_.block(index), part / rows, part % rows, inputs, shared_,
                   inputs + input_floats_ + part / rows * band_floats_);
    });
    for_parts(blocks, cut_.output_groups, [&](std::int64_t index, const float* inputs, std::int64_t group) {
      const Block block = cut_.block(index);
      const float* band = inputs + input_floats_ + group / job_.loops.band * band_floats_;
      write_outputs(job_, block, verdicts_[index], {group, 1},
                    band + group % job_.loops.band * Products(job_, block).group_stride,
                    workspace(Room::kTask, output_room(job_, block)));
    });
  }

  const Job& job_;
  const float* shared_;
  const Pool& pool_;
  std::vector<Verdict>& verdicts_;
  const Cut& cut_ = job_.cut;
  // A block's memory is its inputs and then, if the tasks are rows, each band's products.
  const std::int64_t input_floats_ = input_floats(job_, cut_.block(0));
  const std::int64_t band_floats_ = cut_.by_rows ? Products(job_, cut_.block(0)).floats : 0;
  const std::int64_t block_floats_ = input_floats_ + cut_.bands * band_floats_;
  float* const memory_ = workspace(Room::kInputs, cut_.wave* block_floats_);
};

}  // namespace

void convolve(const Geometry& geometry, const PackedWeights& weights, const Input& input, const Output& output,
              const Loops& loops, const Pool& pool, std::int64_t processors) {
  if (suits_planes(geometry, loops)) return convolve_planes(geometry, weights, input, output, loops, pool, processors);
  const Tiling tiling(weights.allow_winograd() ? geometry : geometry.direct());
  const Cut cut(tiling, loops, processors);
  const Job job{loops, tiling, cut, weights, input, output};
  const float* shared = cut.shared_weights ? share_weights(job, pool) : nullptr;
  std::vector<Verdict> verdicts(cut.blocks);
  if (cut.wave == 0) {
    run_blocks(job, shared, pool, verdicts);
  } else {
    Waves(job, shared, pool, verdicts).run();
  }
  std::vector<Box> boxes;
  for (const Verdict& verdict : verdicts) boxes.insert(boxes.end(), verdict.direct.begin(), verdict.direct.end());
  if (!boxes.empty()) run_directly(job, boxes, pool, processors);
}

}  // namespace ortnorm::cpu::conv
