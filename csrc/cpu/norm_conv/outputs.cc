// A block's products back to pixels, and those to planes.
#include <algorithm>

#include "cpu/norm_conv/job.h"
#include "cpu/norm_conv/spans.h"
#include "cpu/norm_conv/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

// Rows are written about this many pixels at a time, which stay in the first-level cache.
constexpr std::int64_t kBatch = 192;

std::array<std::int64_t, 3> output_sizes(const Tiling& tiling) {
  const auto& axes = tiling.geometry.axes;
  return {axes[kDepth].output, axes[kHeight].output, axes[kWidth].output};
}

class Writer {
 public:
  Writer(const Job& job, const Block& block) : job_(job), block_(block) {}

  std::int64_t room() const { return (phases_ > 1 ? 3 : 2) * batch_floats_ + (tiles_ + 1) * kMaxPositions * lanes_; }

  // `products` are those of the slice's first tile, and `zeros`, unless null, those of its first output.
  void write(std::int64_t sample, std::int64_t group, std::int64_t z, const float* products, std::int64_t stride,
             const std::uint8_t* zeros, float* room) const {
    const Output& output = job_.output;
    const std::int64_t outputs = job_.tiling.geometry.outputs;
    const std::int64_t plane = sizes_[kDepth] * sizes_[kHeight] * sizes_[kWidth];
    const std::int64_t corner = (sample * outputs + group * lanes_) * plane +
                                (z * sizes_[kHeight] + box_[kHeight].first) * sizes_[kWidth] + box_[kWidth].first;
    float* pixels = room + batch_floats_;
    for (std::int64_t first = 0; first < rows_; first += batch_) {
      const std::int64_t count = std::min(batch_, rows_ - first);
      const float* from = products + first * tiles_ * lanes_;
      const bool assembled = job_.tiling.output_positions == 1;
      for (std::int64_t row = 0; row < (assembled ? 0 : count); ++row) {
        assemble(from + row * tiles_ * lanes_, stride, pixels + batch_floats_,
                 pixels + row * height_ * width_ * lanes_);
      }
      const std::int64_t rows = std::min(count * height_, box_[kHeight].count - first * height_);
      for (std::int64_t index = 0; zeros != nullptr && index < rows * width_; ++index) {
        if (zeros[first * height_ * width_ + index] != 0) job_.loops.trim(pixels + index * lanes_, 1, 0);
      }
      const std::int64_t at = (corner + first * height_ * sizes_[kWidth]) * element_;
      const bool whole = width_ == sizes_[kWidth];
      const Runs runs = output.runs(at, sample, {group * lanes_, std::min(lanes_, outputs - group * lanes_)}, plane,
                                    {whole ? 1 : rows, whole ? rows * width_ : width_, sizes_[kWidth]});
      planes_of(job_.loops, output.type).write(assembled ? from : pixels, room, runs);
    }
  }

 private:
  // One row of tiles as rows of pixels.
  void assemble(const float* products, std::int64_t stride, float* room, float* pixels) const {
    for (std::int64_t phase = 0; phase < phases_ && phases_ > 1; ++phase) {
      const std::int64_t count = tiles_ * job_.tiling.tiles[kWidth].outputs / phases_;
      job_.transforms().output(products + phase * tiles_ * lanes_, stride, tiles_, room + batch_floats_, room, count);
      job_.loops.scatter(room, 1, count, pixels + phase * lanes_, phases_);
    }
    if (phases_ > 1) return;
    if (job_.tiling.winograd()) return job_.transforms().output(products, stride, tiles_, room, pixels, width_);
    const std::int64_t phases = job_.tiling.tiles[kWidth].outputs;
    for (std::int64_t row = 0; row < height_; ++row) {
      for (std::int64_t phase = 0; phase < phases; ++phase, products += stride) {
        job_.loops.scatter(products, 1, tiles_, pixels + (row * width_ + phase) * lanes_, phases);
      }
    }
  }

  const Job& job_;
  const Block& block_;
  const std::array<Range, 3> box_ = output_box(job_.tiling, block_);
  const std::array<std::int64_t, 3> sizes_ = output_sizes(job_.tiling);
  const std::int64_t lanes_ = job_.loops.lanes;
  const std::int64_t element_ = size_of(job_.output.type);
  const std::int64_t tiles_ = block_.tiles[kWidth].count;
  const std::int64_t phases_ = job_.tiling.in_pieces() ? block_.tiles[kHeight].count : 1;  // interleaved rows of tiles
  const std::int64_t rows_ = block_.tiles[kHeight].count / phases_;
  const std::int64_t width_ = box_[kWidth].count;
  const std::int64_t height_ = job_.tiling.tiles[kHeight].outputs;  // of a tile
  const std::int64_t batch_ = ceil_div(kBatch, height_* width_);    // rows of tiles
  const std::int64_t batch_floats_ =
      staggered((batch_ * height_ * width_ + job_.tiling.tiles[kWidth].outputs + 2 * lanes_) * lanes_);
};

}  // namespace

std::int64_t output_room(const Job& job, const Block& block) { return Writer(job, block).room(); }

void write_outputs(const Job& job, const Block& block, const Verdict& verdict, Range groups, const float* products,
                   float* room) {
  const Products layout(job, block);
  const Writer writer(job, block);
  const auto [depth, height, width] = output_box(job.tiling, block);
  const std::int64_t phases = job.tiling.tiles[kDepth].outputs;
  const std::int64_t phase_stride = job.tiling.output_positions / phases * layout.position_stride;
  const std::int64_t slice_floats = block.slice_tiles() * job.loops.lanes;
  for (std::int64_t group = 0; group < groups.count; ++group) {
    for (std::int64_t sample = 0; sample < block.samples.count; ++sample) {
      for (std::int64_t z = 0; z < depth.count; ++z) {
        const float* from = products + group * layout.group_stride + z % phases * phase_stride +
                            (sample * block.tiles[kDepth].count + z / phases) * slice_floats;
        const std::int64_t first = (sample * depth.count + z) * height.count * width.count;
        writer.write(block.samples.first + sample, groups.first + group, depth.first + z, from, layout.position_stride,
                     verdict.zeros.empty() ? nullptr : &verdict.zeros[first], room);
      }
    }
  }
}

void list_outputs(const Job& job, const Block& block, Range groups, std::vector<Span>& spans) {
  const std::array<Range, 3> box = output_box(job.tiling, block);
  const std::array<std::int64_t, 3> sizes = output_sizes(job.tiling);
  const std::int64_t element = size_of(job.output.type);
  const std::int64_t outputs = job.tiling.geometry.outputs;
  const std::int64_t end = std::min(groups.end() * job.loops.lanes, outputs);
  for (const void* tensor : {job.output.residual, static_cast<const void*>(job.output.y)}) {
    for (std::int64_t sample = block.samples.first; tensor != nullptr && sample < block.samples.end(); ++sample) {
      for (std::int64_t channel = groups.first * job.loops.lanes; channel < end; ++channel) {
        const std::int64_t at = (sample * outputs + channel) * sizes[kDepth] * sizes[kHeight] * sizes[kWidth];
        list_box(static_cast<const char*>(tensor) + at * element, element, sizes, box, spans);
      }
    }
  }
}

}  // namespace ortnorm::cpu::conv
