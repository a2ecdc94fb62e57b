#include "cpu/conv/winograd/dilated.h"

#include <algorithm>
#include <vector>

#include "cpu/conv/reader.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kTileRows = 4;
constexpr std::int64_t kWaveFloats = 1 << 20;      // of phases and their results
constexpr std::int64_t kFewestWaveOutputs = 3072;  // Fewer do not pay for transforming the weights.
constexpr std::int64_t kChannelsAtOnce = 8;

// Rows are cut into bands of whole tiles, by the sizes alone. A strip is the rows of one phase in one band of one
// sample. It has all phases of the columns, and so gives whole rows of the output.
class Phases {
 public:
  explicit Phases(const Convolution& convolution) : convolution_(convolution) {
    for (std::int64_t phase = 0; phase < across_; ++phase) {
      for (std::int64_t index = 0; index < plain_.axes[kWidth].input; ++index) {
        const std::int64_t column = geometry_.source(kWidth, phase + index * width_.dilation - width_.before);
        columns_.push_back(column == kPadding ? width_.input : column);
      }
    }
  }

  void run(void (*run_plain)(const Convolution&)) const {
    const std::int64_t strips = plain_.samples / across_;
    const std::int64_t most = std::max(kWaveFloats / (across_ * (x_floats_ + y_floats_)),
                                       ceil_div(kFewestWaveOutputs, across_ * plain_.output_plane()));
    const std::int64_t waves = ceil_div(strips, most * ceil_div(convolution_.threads, 2));
    const std::int64_t largest = ceil_div(strips, waves) * across_;
    float* const x = workspace(Workspace::kData, staggered(largest * x_floats_) + largest * y_floats_);
    float* const y = x + staggered(largest * x_floats_);
    const std::vector<float> no_offsets(largest * geometry_.filters);
    for (std::int64_t wave = 0; wave < waves; ++wave) {
      const Range own = part_of(strips, waves, wave);
      for_channels(own, geometry_.channels, x_floats_, [&](const Strip& strip, std::int64_t index, Range channels) {
        split(strip, channels, x + index * across_ * x_floats_);
      });
      Geometry geometry = plain_;
      geometry.samples = own.count * across_;
      run_plain({geometry,
                 convolution_.weights,
                 Prologue(convolution_.input, x, geometry.input_plane()),
                 {DType::kFloat32, y, nullptr, no_offsets.data(), Activation::kNone, 0},
                 convolution_.isa,
                 convolution_.pool,
                 convolution_.threads});
      for_channels(own, geometry_.filters, y_floats_, [&](const Strip& strip, std::int64_t index, Range filters) {
        interleave(strip, filters, y + index * across_ * y_floats_);
      });
    }
  }

 private:
  struct Strip {
    std::int64_t sample;
    std::int64_t first_row;  // of the output
  };

  // Calls f(strip, its index among `strips`, a few of the channels). `floats` is the size of a phase.
  template <class F>
  void for_channels(Range strips, std::int64_t channels, std::int64_t floats, const F& f) const {
    const std::int64_t parts = ceil_div(channels, kChannelsAtOnce);
    const std::int64_t of_sample = plain_.samples / across_ / geometry_.samples;
    const std::int64_t band = plain_.axes[kHeight].output * height_.dilation;
    convolution_.pool.for_ranges(strips.count * parts, across_ * floats / parts * 8,
                                 [&](std::int64_t first, std::int64_t count) {
                                   for (std::int64_t item = first; item < first + count; ++item) {
                                     const std::int64_t strip = strips.first + item / parts;
                                     const std::int64_t within = strip % of_sample;
                                     f(Strip{strip / of_sample, within / down_ * band + within % down_}, item / parts,
                                       part_of(channels, parts, item % parts));
                                   }
                                 });
  }

  void split(const Strip& strip, Range channels, float* x) const {
    const auto& [depth, rows, columns] = plain_.axes;
    const std::int64_t stride = staggered(width_.input + kMaxLanes);
    float* const lines = workspace(Workspace::kTask, channels.count * stride);
    for (std::int64_t row = 0; row < depth.input * rows.input; ++row) {
      const std::int64_t y =
          geometry_.source(kHeight, strip.first_row + row % rows.input * height_.dilation - height_.before);
      if (y == kPadding) {
        std::fill_n(lines, channels.count * stride, 0.0F);
      } else {
        reader_.read_planar(strip.sample, channels,
                            {(row / rows.input * height_.input + y) * width_.input, width_.input}, lines, stride);
      }
      for (std::int64_t index = 0; index < channels.count; ++index) {
        float* const line = lines + index * stride;
        line[width_.input] = 0;
        float* to = x + (channels.first + index) * plain_.input_plane() + row * columns.input;
        for (auto phase = columns_.begin(); phase != columns_.end(); phase += columns.input, to += x_floats_) {
          std::transform(phase, phase + columns.input, to, [line](std::int64_t column) { return line[column]; });
        }
      }
    }
  }

  void interleave(const Strip& strip, Range filters, const float* y) const {
    const auto& [depth, rows, columns] = plain_.axes;
    const std::int64_t step = across_;
    const std::int64_t stride = staggered(columns.output * step + kMaxLanes);
    float* const lines = workspace(Workspace::kTask, filters.count * stride);
    for (std::int64_t row = 0; row < depth.output * rows.output; ++row) {
      const std::int64_t to_row = strip.first_row + row % rows.output * height_.dilation;
      if (to_row >= height_.output) continue;
      for (std::int64_t index = 0; index < filters.count; ++index) {
        const float* from = y + (filters.first + index) * plain_.output_plane() + row * columns.output;
        for (std::int64_t phase = 0; phase < step; ++phase, from += y_floats_) {
          for (std::int64_t i = 0; i < columns.output; ++i) lines[index * stride + i * step + phase] = from[i];
        }
      }
      writer_.write_planar(strip.sample, filters,
                           {(row / rows.output * height_.output + to_row) * width_.output, width_.output}, 1, lines,
                           stride, width_.output);
    }
  }

  const Convolution& convolution_;
  const Geometry& geometry_ = convolution_.geometry;
  const Axis& height_ = geometry_.axes[kHeight];
  const Axis& width_ = geometry_.axes[kWidth];
  const Geometry plain_ = phases_of(geometry_);
  const Reader reader_{geometry_, convolution_.input, convolution_.isa};
  const Writer writer_{geometry_, convolution_.output, convolution_.isa};
  // How many phases have outputs.
  const std::int64_t down_ = std::min(height_.dilation, height_.output);
  const std::int64_t across_ = std::min(width_.dilation, width_.output);
  // Of one phase.
  const std::int64_t x_floats_ = geometry_.channels * plain_.input_plane();
  const std::int64_t y_floats_ = geometry_.filters * plain_.output_plane();
  std::vector<std::int64_t> columns_;  // [phases][columns] of the input; the one past its last is zero
};

}  // namespace

Geometry phases_of(const Geometry& geometry) {
  const auto& [depth, height, width] = geometry.axes;
  const std::int64_t rows = ceil_div(height.output, height.dilation);
  const double tile_row = product_of(geometry.channels + geometry.filters, depth.output, kTileRows, width.output);
  const auto tiles = static_cast<std::int64_t>(std::max(kWaveFloats / tile_row, 4.0));
  const std::int64_t bands = ceil_div(rows, tiles * kTileRows);
  Geometry plain = geometry;
  plain.samples *= bands * std::min(height.dilation, height.output) * std::min(width.dilation, width.output);
  const auto axis = [](std::int64_t outputs) { return Axis{{}, outputs + 2, 3, outputs}; };
  plain.axes[kHeight] = axis(bands == 1 ? rows : ceil_div(rows, bands * kTileRows) * kTileRows);
  plain.axes[kWidth] = axis(ceil_div(width.output, width.dilation));
  return plain;
}

void run_by_phases(const Convolution& convolution, void (*run_plain)(const Convolution&)) {
  Phases(convolution).run(run_plain);
}

}  // namespace ortnorm::cpu::conv
