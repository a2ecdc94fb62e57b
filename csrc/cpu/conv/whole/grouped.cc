// Groups on small planes. Vectors run across the filters, and each output sums the taps that read no padding. A vector
// of filters lies within one group, or else the convolution is depthwise.
#include <algorithm>
#include <vector>

#include "cpu/conv/flat.h"
#include "cpu/conv/whole/taps.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kLargestPlane = 1024;
constexpr double kMostPairs = 1 << 16;
constexpr std::int64_t kSmallestTask = 1 << 13;  // vector multiply-adds
constexpr std::int64_t kMostPanelBlocks = 4;

class Grouped {
 public:
  explicit Grouped(const Convolution& convolution) : convolution_(convolution) {
    const Axis& depth = geometry_.axes[kDepth];
    const Axis& height = geometry_.axes[kHeight];
    const Axis& width = geometry_.axes[kWidth];
    const std::int64_t tap_floats = geometry_.channels / geometry_.groups * lanes_;  // for one vector of filters
    taps_.resize(static_cast<std::size_t>(live_pairs(geometry_)));
    ends_.reserve(outputs_);
    gemm::PlanarTerm* next = taps_.data();
    const auto add_row = [&](std::int64_t row, std::int64_t first_tap, std::int64_t x) {
      for (std::int64_t tap = 0; tap < width.kernel; ++tap) {
        const std::int64_t from = source_of(geometry_, kWidth, tap, x);
        if (from != kPadding) *next++ = {(row * width.input + from) * lanes_, (first_tap + tap) * tap_floats};
      }
    };
    for (std::int64_t row = 0; row < depth.output * height.output; ++row) {
      const std::int64_t z = row / height.output;
      const std::int64_t y = row % height.output;
      for (std::int64_t x = 0; x < width.output; ++x) {
        for (std::int64_t tap_z = 0; tap_z < depth.kernel; ++tap_z) {
          for (std::int64_t tap_y = 0; tap_y < height.kernel; ++tap_y) {
            const std::int64_t from_z = source_of(geometry_, kDepth, tap_z, z);
            const std::int64_t from_y = source_of(geometry_, kHeight, tap_y, y);
            if (from_z == kPadding || from_y == kPadding) continue;
            add_row(from_z * height.input + from_y, (tap_z * height.kernel + tap_y) * width.kernel, x);
          }
        }
        ends_.push_back(next - taps_.data());
      }
    }
  }

  void run() const {
    const std::int64_t items = b_.panels() * geometry_.samples;
    const std::int64_t work =
        items * b_.panel(0).count * (ends_.back() * geometry_.channels / geometry_.groups + 8 * outputs_ + 128);
    const std::int64_t most = convolution_.threads == 1 ? 1 : std::min(items, 2 * convolution_.threads);
    const std::int64_t tasks = std::clamp<std::int64_t>(work / kSmallestTask, 1, most);
    convolution_.pool.for_each(tasks, [&](std::int64_t task) { run_items(part_of(items, tasks, task)); });
  }

 private:
  // An item is one panel of one sample.
  void run_items(Range items) const {
    const std::int64_t panel_blocks = b_.panel(0).count;
    const std::int64_t a_stride = staggered((geometry_.input_plane() + lanes_) * lanes_);
    const std::int64_t c_stride = staggered((outputs_ + lanes_) * lanes_);
    const std::int64_t a_floats = panel_blocks * channel_blocks_ * a_stride;
    float* const a = workspace(Workspace::kTask, a_floats + panel_blocks * c_stride);
    float* const c = a + a_floats;
    // A panel's weights serve all the task's samples while they are in the cache. Depthwise ones are too few to matter.
    const std::int64_t period = is_depthwise_ ? items.count : std::min(b_.panels(), items.count);
    for (std::int64_t start = items.first; start < items.first + period; ++start) {
      const std::int64_t panel = start % b_.panels();
      const Range blocks = b_.panel(panel);
      const std::int64_t first = first_input(blocks.first);
      const Range inputs{first, first_input(blocks.end() - 1) + channel_blocks_ - first};
      const float* of_blocks[kMostPanelBlocks];
      for (std::int64_t index = 0; index < blocks.count; ++index)
        of_blocks[index] = a + (first_input(blocks.first + index) - first) * a_stride;
      for (std::int64_t item = start; item < items.end(); item += period) {
        const std::int64_t sample = item / b_.panels();
        flat_.reader.read_blocks(sample, inputs, a, a_stride);
        loops_.sum_groups({of_blocks, a_stride, is_depthwise_ ? 0 : channel_blocks_, b_.at(panel, 0, 0), taps_.data(),
                           ends_.data(), c, c_stride, blocks.count, outputs_});
        flat_.writer.write_blocks(sample, blocks, {0, outputs_}, c, c_stride);
      }
    }
  }

  std::int64_t first_input(std::int64_t block) const {
    return is_depthwise_ ? block : block / filter_blocks_ * channel_blocks_;
  }

  const Convolution& convolution_;
  const Geometry& geometry_ = convolution_.geometry;
  const Flat flat_{convolution_};
  const gemm::PackedB& b_ = convolution_.weights.packed;
  const WholeLoops& loops_ = loops_for<WholeLoops>(convolution_.isa);
  const std::int64_t lanes_ = loops_for<gemm::Kernels>(convolution_.isa).lanes;
  const std::int64_t outputs_ = geometry_.output_plane();
  const bool is_depthwise_ = geometry_.is_depthwise();
  // Of a group:
  const std::int64_t channel_blocks_ = ceil_div(geometry_.channels / geometry_.groups, lanes_);
  const std::int64_t filter_blocks_ = ceil_div(geometry_.filters / geometry_.groups, lanes_);
  std::vector<gemm::PlanarTerm> taps_;
  std::vector<std::int64_t> ends_;
};

std::optional<Work> work(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const std::int64_t whole = geometry.groups * problem.lanes;
  const bool is_aligned = geometry.is_depthwise() || (geometry.channels % whole == 0 && geometry.filters % whole == 0);
  if (geometry.groups == 1 || !is_aligned || std::max(geometry.input_plane(), geometry.output_plane()) > kLargestPlane)
    return std::nullopt;
  const double pairs = live_pairs(geometry);
  if (pairs > kMostPairs) return std::nullopt;
  const double blocks = product_of(geometry.samples, problem.vectors(geometry.channels));
  const double filters = product_of(geometry.samples, problem.vectors(geometry.filters));
  const double products = product_of(pairs, filters, geometry.channels / geometry.groups);
  return Work{products,
              geometry.is_depthwise() ? products : 0,
              product_of(blocks, geometry.input_plane()),
              product_of(filters, geometry.output_plane()),
              blocks + filters,
              pairs};
}

}  // namespace

constexpr Algorithm kGrouped = {"grouped", work, [](const Convolution& convolution) { Grouped(convolution).run(); }};

}  // namespace ortnorm::cpu::conv
