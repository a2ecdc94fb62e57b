// A convolution in which each filter reads one channel, with vectors along the rows. A plain input is read where it
// lies.
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/depthwise/loops.h"
#include "cpu/conv/reader.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kBoxOutputs = 4096;  // A box is whole rows of one plane, which stay in the first-level cache.
constexpr std::int64_t kSmallestTask = 1 << 12;  // outputs
constexpr std::int64_t kMostPlanes = 32;
constexpr std::int64_t kWidest = 1 << 20;

// How many rows of the filter share their loads.
std::int64_t piece_taps(const Geometry& geometry) {
  const auto& [depth, height, width] = geometry.axes;
  for (const std::int64_t taps : {7, 5, 3}) {
    if (height.kernel % taps == 0 && height.dilation == 1 && height.stride == width.stride) return taps;
  }
  return 1;
}

std::int64_t tiles_down(const Geometry& geometry) {
  return ceil_div(geometry.axes[kHeight].output, DepthwiseLoops::most_rows(piece_taps(geometry)));
}

class Depthwise {
 public:
  explicit Depthwise(const Convolution& convolution) : convolution_(convolution) {
    const auto& [depth, height, width] = geometry_.axes;
    const std::int64_t tiles = tiles_down(geometry_);
    const std::int64_t tile_rows = ceil_div(height.output, tiles);
    sum_ = loops_for<DepthwiseLoops>(convolution.isa).choose(taps_, width.stride, tile_rows);
    const std::int64_t parts =
        std::clamp<std::int64_t>(height.output * width.output / kBoxOutputs, 1, std::max<std::int64_t>(tiles / 2, 1));
    for (std::int64_t z = 0; z < depth.output; ++z) {
      for (std::int64_t part = 0; part < parts; ++part) {
        const Range own = part_of(tiles, parts, part);
        add_box(z, {own.first * tile_rows, std::min(own.end() * tile_rows, height.output) - own.first * tile_rows});
      }
    }
  }

  void run() const {
    const std::int64_t planes = geometry_.samples * geometry_.channels;
    const std::int64_t items = planes * static_cast<std::int64_t>(boxes_.size());
    const std::int64_t most = convolution_.threads == 1 ? 1 : std::min(items, 4 * convolution_.threads);
    std::int64_t tasks = std::clamp<std::int64_t>(planes * geometry_.output_plane() / kSmallestTask, 1, most);
    if (tasks > convolution_.threads) tasks -= tasks % convolution_.threads;
    convolution_.pool.for_each(tasks, [&](std::int64_t task) { run_items(part_of(items, tasks, task)); });
  }

 private:
  struct Box {
    Range places;  // of the first row
    std::int64_t rows;
    std::int64_t piece_rows;
    std::vector<std::int64_t> sources;  // for each entry of DepthwiseSums::rows, a place of the input or kPadding
    // An input that is not plain is read as these runs of places, one after another. `copied` is `sources` in those.
    std::vector<Range> reads;
    std::vector<std::int64_t> copied;
  };

  void add_box(std::int64_t z, Range rows) {
    const auto& [depth, height, width] = geometry_.axes;
    const std::int64_t step = taps_ == 1 ? height.stride : 1;
    Box& box = boxes_.emplace_back();
    box.places = {(z * height.output + rows.first) * width.output, width.output};
    box.rows = rows.count;
    box.piece_rows = (rows.count - 1) * height.stride / step + taps_;
    box.sources.reserve(pieces_ * box.piece_rows);
    for (std::int64_t tap_z = 0; tap_z < depth.kernel; ++tap_z) {
      const std::int64_t slice = geometry_.source(kDepth, z * depth.stride + tap_z * depth.dilation - depth.before);
      for (std::int64_t tap_y = 0; tap_y < height.kernel; tap_y += taps_) {
        const std::int64_t first = rows.first * height.stride + tap_y * height.dilation - height.before;
        for (std::int64_t index = 0; index < box.piece_rows; ++index) {
          const std::int64_t row = slice == kPadding ? kPadding : geometry_.source(kHeight, first + index * step);
          box.sources.push_back(row == kPadding ? kPadding : (slice * height.input + row) * width.input);
        }
      }
    }
    plan_reads(box);
  }

  // A piece's rows are read from its first to its last, in one run with those of the piece before if they meet.
  void plan_reads(Box& box) {
    const std::int64_t width = geometry_.axes[kWidth].input;
    box.copied = box.sources;
    std::int64_t floats = 0;
    for (auto piece = box.copied.begin(); piece != box.copied.end(); piece += box.piece_rows) {
      const auto end = piece + box.piece_rows;
      const std::int64_t most = *std::max_element(piece, end);
      if (most == kPadding) continue;
      std::int64_t least = most;
      for (auto at = piece; at != end; ++at) least = *at == kPadding ? least : std::min(least, *at);
      if (box.reads.empty() || least < box.reads.back().first || least > box.reads.back().end())
        box.reads.push_back({least, 0});
      Range& run = box.reads.back();
      const std::int64_t shift = floats - run.end();
      for (auto at = piece; at != end; ++at) *at += *at == kPadding ? 0 : shift;
      const std::int64_t more = std::max<std::int64_t>(most + width - run.end(), 0);
      run.count += more;
      floats += more;
    }
    // The last run may be written as a whole vector.
    copy_floats_ = std::max(copy_floats_, floats + kMaxLanes);
  }

  // An item is one box of one plane. Planes that are one box each are summed several at a time.
  void run_items(Range items) const {
    const Axis& width = geometry_.axes[kWidth];
    const auto boxes = static_cast<std::int64_t>(boxes_.size());
    const std::int64_t outputs = boxes_[0].rows * width.output;
    const std::int64_t most =
        boxes > 1 ? 1 : std::clamp<std::int64_t>(kBoxOutputs / (outputs + copy_floats_), 1, kMostPlanes);
    const std::int64_t zero_floats = width.input + 2 * margin_;
    const std::int64_t c_floats = writer_.has_target() ? 0 : most * outputs;
    float* const c = workspace(Workspace::kTask, c_floats + 2 * zero_floats + most * copy_floats_ + 2 * margin_);
    float* const zeros = c + c_floats + margin_;
    float* const inside = zeros + zero_floats;
    std::fill_n(c + c_floats, 2 * zero_floats, 0.0F);
    std::memset(inside, 0xFF, width.input * sizeof(float));
    Scratch<const float*> rows(static_cast<std::int64_t>(boxes_[0].sources.size()));
    // The planes at either end have no margin, so they are copied, and go on their own.
    const std::int64_t edge = convolution_.input.is_plain() ? ceil_div(margin_, geometry_.input_plane()) : 0;
    DepthwiseSums sums{};
    sums.zeros = zeros;
    sums.inside = inside;
    sums.looks_ahead = geometry_.input_plane() >= 1024;
    sums.rows = rows.data();
    sums.pieces = pieces_;
    sums.kernel_width = width.kernel;
    sums.dilation = width.dilation;
    sums.before = width.before;
    sums.input_width = width.input;
    sums.output_width = width.output;
    for (std::int64_t item = items.first; item < items.end(); item += sums.planes) {
      const Box& box = boxes_[item % boxes];
      const std::int64_t sample = item / boxes / geometry_.channels;
      const std::int64_t channel = item / boxes % geometry_.channels;
      const std::int64_t column = channel % panel_width_;
      const std::int64_t end = channel < edge                        ? edge
                               : channel < geometry_.channels - edge ? geometry_.channels - edge
                                                                     : geometry_.channels;
      sums.planes =
          std::min({most, items.end() - item, std::min(end, geometry_.channels) - channel, panel_width_ - column});
      sums.weights = b_.at(channel / panel_width_, 0, 0) + column;
      sums.weights_stride = b_.row_stride(channel / panel_width_);
      sums.piece_rows = box.piece_rows;
      sums.output_height = box.rows;
      read(sample, {channel, sums.planes}, box, sums, inside + zero_floats);
      sum(sample, {channel, sums.planes}, box, sums, c);
    }
  }

  void read(std::int64_t sample, Range channels, const Box& box, DepthwiseSums& sums, float* copy) const {
    sums.x = reader_.plain_planes(sample, channels, margin_);
    sums.x_stride = geometry_.input_plane();
    sums.sources = box.sources.data();
    if (sums.x != nullptr) return;
    sums.x = copy;
    sums.x_stride = copy_floats_;
    sums.sources = box.copied.data();
    for (const Range& run : box.reads)
      reader_.read_planar(sample, channels, run, std::exchange(copy, copy + run.count), copy_floats_);
  }

  void sum(std::int64_t sample, Range channels, const Box& box, DepthwiseSums& sums, float* c) const {
    if (writer_.has_target()) {
      sums.target = writer_.target(sample, channels.first, box.places.first);
      sum_(sums);
      return writer_.complete(sample, channels, box.places, box.rows);
    }
    sums.target = bare_target(c, box.rows * sums.output_width);
    sum_(sums);
    writer_.write_planar(sample, channels, box.places, box.rows, c, sums.target.stride, sums.output_width);
  }

  const Convolution& convolution_;
  const Geometry& geometry_ = convolution_.geometry;
  const Reader reader_{geometry_, convolution_.input, convolution_.isa};
  const Writer writer_{geometry_, convolution_.output, convolution_.isa};
  const gemm::PackedB& b_ = convolution_.weights.packed;
  const std::int64_t panel_width_ = loops_for<gemm::Kernels>(convolution_.isa).interleaved.columns;
  const std::int64_t taps_ = piece_taps(geometry_);
  const std::int64_t pieces_ = geometry_.axes[kDepth].kernel * geometry_.axes[kHeight].kernel / taps_;
  const std::int64_t margin_ = std::max(geometry_.axes[kWidth].before, geometry_.axes[kWidth].after) + 2 * kMaxLanes;
  DepthwiseLoops::Sum sum_;
  std::int64_t copy_floats_ = 0;
  std::vector<Box> boxes_;  // of one plane; the first is the largest
};

std::optional<Work> work(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const auto& [depth, height, width] = geometry.axes;
  const bool pads_with_zeros = geometry.pad_mode == PadMode::kConstant || width.before + width.after == 0;
  if (!geometry.is_depthwise() || !pads_with_zeros || width.stride > 2 || width.upsample > 1 ||
      geometry.input_plane() == 0 || width.before + width.input + width.after > kWidest) {
    return std::nullopt;
  }
  const std::int64_t down = tiles_down(geometry);
  const std::int64_t rows = ceil_div(height.output, down);
  const std::int64_t taps = piece_taps(geometry);
  const double slices = product_of(geometry.samples, geometry.channels, depth.output);
  const double tiles = product_of(slices, down, problem.vectors(width.output));
  const double columns = product_of(tiles, geometry.taps() / taps);
  const std::int64_t loads = ((rows - 1) * (taps == 1 ? 1 : width.stride) + taps) * width.stride;
  return Work{product_of(columns, taps, rows, stalled(static_cast<double>(rows))),
              product_of(columns, loads),
              columns,
              product_of(tiles, rows + 4),
              slices,
              width.output < problem.lanes ? product_of(tiles, rows) : 0};
}

}  // namespace

constexpr Algorithm kDepthwise = {"depthwise", work,
                                  [](const Convolution& convolution) { Depthwise(convolution).run(); }};

}  // namespace ortnorm::cpu::conv
