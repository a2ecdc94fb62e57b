// A block's input: planes to pixels, the norm's map, then each tile's window, transformed or as it is.
#include <algorithm>

#include "cpu/norm_conv/job.h"
#include "cpu/norm_conv/spans.h"
#include "cpu/norm_conv/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

// Rows are read this many pixels at a time, which stay in the first-level cache until they are used.
constexpr std::int64_t kBatch = 128;

// What a block reads along one axis.
struct Reach {
  Range source{0, 0};               // the part of the input
  std::vector<std::int64_t> table;  // places in that part, or kPadding

  // With `overlapping`, window after window as they lie in the padded input. Otherwise [window][tiles].
  Reach(const Tiling& tiling, int axis, Range tiles, bool overlapping) {
    const Tiles& along = tiling.tiles[axis];
    const std::int64_t size = overlapping ? (tiles.count - 1) * along.step + along.window : along.window * tiles.count;
    const Axis& input = tiling.geometry.axes[axis];
    const std::int64_t count = overlapping ? 1 : tiles.count;
    const std::int64_t window = size / count;
    const std::int64_t step = along.step;
    const std::int64_t gap = along.gap;
    const std::int64_t origin = along.origin + tiles.first * step;
    // Where nothing is upsampled, places inside the input are their own source.
    const std::int64_t inside = input.upsample == 1 ? input.input : 0;
    std::int64_t least = input.input;
    std::int64_t most = kPadding;
    table.resize(size);
    std::int64_t* entry = table.data();
    for (std::int64_t index = 0; index < window; ++index) {
      for (std::int64_t tile = 0; tile < count; ++tile) {
        std::int64_t at = origin + tile * step + index * gap;
        if (at < 0 || at >= inside) at = tiling.source(axis, tiles.first + tile, index);
        *entry++ = at;
        least = at == kPadding ? least : std::min(least, at);
        most = std::max(most, at);
      }
    }
    if (most == kPadding) return;
    source = {least, most + 1 - least};
    if (least == 0) return;
    for (std::int64_t& at : table) at -= at == kPadding ? 0 : least;
  }
};

// The magnitudes of a block's part of the input, [samples][slices][rows][columns], over the groups read so far.
class Meter {
 public:
  Meter(const Job& job, const Block& block, const Reach& columns, std::int64_t rows)
      : block_(block), columns_(columns), field_(job.tiling, block), area_(rows * columns.source.count) {
    if (job.tiling.winograd()) values_.resize(block.samples.count * field_.slices * area_ + kSlack);
  }

  // Null for direct sums, which need none.
  Magnitude* at(std::int64_t sample, std::int64_t slice, std::int64_t row) {
    if (values_.empty()) return nullptr;
    return &values_[((sample - block_.samples.first) * field_.slices + slice) * area_ + row * columns_.source.count];
  }

  // Upsamples and pads them. source_row(row of the field) gives a row of these, or kPadding.
  template <class SourceRow>
  void write_field(const SourceRow& source_row, Magnitude* to) const {
    if (values_.empty()) return;
    const std::vector<std::int64_t>& table = columns_.table;
    // As a rule all but the ends are consecutive columns.
    std::int64_t first = field_.columns / 2;
    std::int64_t end = first;
    while (table[first] != kPadding && end < field_.columns && table[end] == table[first] + end - first) ++end;
    while (first > 0 && table[first] > 0 && table[first - 1] == table[first] - 1) --first;
    for (std::int64_t slice = 0; slice < block_.samples.count * field_.slices; ++slice) {
      for (std::int64_t row = 0; row < field_.rows; ++row, to += field_.columns) {
        const std::int64_t source = source_row(row);
        if (source == kPadding) {
          std::fill_n(to, field_.columns, 0);
          continue;
        }
        const Magnitude* from = &values_[slice * area_ + source * columns_.source.count];
        const auto pick = [from](std::int64_t column) { return column == kPadding ? 0 : from[column]; };
        std::transform(table.begin(), table.begin() + first, to, pick);
        if (end > first) std::copy_n(from + table[first], end - first, to + first);
        std::transform(table.begin() + end, table.end(), to + end, pick);
      }
    }
    std::fill_n(to, kSlack, 0);
  }

 private:
  const Block& block_;
  const Reach& columns_;
  const Field field_;
  const std::int64_t area_;
  std::vector<Magnitude> values_;
};

std::int64_t source_slice(const Job& job, const Block& block, std::int64_t slice) {
  const std::int64_t first = block.tiles[kDepth].first;
  if (block.tap_step == 1) return job.tiling.source(kDepth, first, slice);
  return job.tiling.source(kDepth, first + slice % block.tap_step, slice / block.tap_step);
}

// One group of channels of one sample.
class Reader {
 public:
  Reader(const Job& job, std::int64_t sample, std::int64_t group)
      : job_(job), sample_(sample), first_(group * job.loops.lanes) {
    const Input& input = job.input;
    for (std::int64_t lane = 0; lane < job.loops.lanes; ++lane) {
      // The last channel stands in for those past it, until they are trimmed.
      const Input::Channel& channel = input.channels[std::min(first_ + lane, job.tiling.geometry.channels - 1)];
      planes_[lane] = channel.data + sample * channel.sample_bytes;
    }
    map_ = input.map(sample, first_);
  }

  std::int64_t sample() const { return sample_; }

  // `rows` runs of `width` elements, `stride` apart from element `at` on. It raises `magnitudes`, unless null.
  void read(std::int64_t at, std::int64_t rows, std::int64_t width, std::int64_t stride, float* pixels,
            Magnitude* magnitudes) const {
    const auto read = planes_of(job_.loops, job_.input.type).read;
    if (width == stride) {
      read(planes_, at, rows * width, pixels);
    } else {
      for (std::int64_t row = 0; row < rows; ++row) {
        read(planes_, at + row * stride, width, pixels + row * width * job_.loops.lanes);
      }
    }
    for (std::int64_t row = 0; row < rows && job_.input.places.inv_std != nullptr; ++row) {
      job_.loops.standardize(pixels + row * width * job_.loops.lanes, width,
                             job_.input.places_at(sample_, at + row * stride));
    }
    if (map_.gain != nullptr) job_.loops.map(pixels, rows * width, map_);
    // Their weights are zero, but zero times an infinity is NaN.
    if (const std::int64_t left = job_.tiling.geometry.channels - first_; left < job_.loops.lanes) {
      job_.loops.trim(pixels, rows * width, left);
    }
    if (magnitudes != nullptr) job_.loops.measure(pixels, rows * width, job_.weights.importance(first_), magnitudes);
  }

 private:
  const Job& job_;
  std::int64_t sample_;
  std::int64_t first_;  // channel
  const void* planes_[kMaxLanes];
  Map map_{};
};

class Slices {
 public:
  Slices(const Job& job, const Block& block)
      : job_(job),
        block_(block),
        rows_(job.tiling, kHeight, block.tiles[kHeight], false),
        columns_(job.tiling, kWidth, block.tiles[kWidth], job.tiling.winograd()),
        window_(job.tiling.tiles[kHeight].window) {
    const std::int64_t pixels = staggered((rows_.source.count * width_ + lanes_) * lanes_);
    const std::int64_t zeros = staggered(width_ * lanes_);
    pixels_ = workspace(Room::kTask, pixels + zeros + (block.tiles[kWidth].count + 1) * kMaxPositions * lanes_);
    zeros_ = pixels_ + pixels;
    room_ = zeros_ + zeros;
    std::fill_n(zeros_, zeros, 0.0F);
  }

  void transform(const Reader& reader, std::int64_t block_slice, float* to) {
    const std::int64_t slice = source_slice(job_, block_, block_slice);
    if (slice == kPadding || width_ == 0) {
      for (std::int64_t position = 0; position < job_.tiling.input_positions; ++position) {
        std::fill_n(to + position * block_.position_stride, block_.slice_tiles() * lanes_, 0.0F);
      }
      return;
    }
    const auto& axes = job_.tiling.geometry.axes;
    const std::int64_t stride = axes[kWidth].input;
    const std::int64_t corner = (slice * axes[kHeight].input + rows_.source.first) * stride + columns_.source.first;
    const std::int64_t tile_rows = block_.tiles[kHeight].count;
    const std::int64_t batch = ceil_div(kBatch, width_);
    std::int64_t ready = 0;
    for (std::int64_t tile_row = 0; tile_row < tile_rows; ++tile_row, to += block_.tiles[kWidth].count * lanes_) {
      for (std::size_t index = 0; index < window_.size(); ++index) {
        const std::int64_t row = rows_.table[index * tile_rows + tile_row];
        while (row >= ready) {
          const std::int64_t count = std::min(batch, rows_.source.count - ready);
          reader.read(corner + ready * stride, count, width_, stride, pixels_ + ready * width_ * lanes_,
                      meter_.at(reader.sample(), block_slice, ready));
          ready += count;
        }
        window_[index] = row == kPadding ? zeros_ : pixels_ + row * width_ * lanes_;
      }
      transform_row(to);
    }
  }

  void write_field(Magnitude* field) const {
    const std::int64_t tiles = block_.tiles[kHeight].count;
    const std::int64_t height = job_.tiling.tiles[kHeight].outputs;
    const auto source_row = [&](std::int64_t row) {
      const std::int64_t tile = std::min(row / height, tiles - 1);
      return rows_.table[(row - tile * height) * tiles + tile];
    };
    meter_.write_field(source_row, field);
  }

 private:
  void transform_row(float* to) const {
    const std::int64_t tiles = block_.tiles[kWidth].count;
    if (job_.tiling.winograd()) {
      return job_.transforms().input({window_.data(), columns_.table.data(), tiles}, room_, to, block_.position_stride);
    }
    for (const float* row : window_) {
      for (std::size_t at = 0; at < columns_.table.size(); at += tiles, to += block_.position_stride) {
        job_.loops.gather(row, &columns_.table[at], tiles, to);
      }
    }
  }

  const Job& job_;
  const Block& block_;
  const Reach rows_;
  const Reach columns_;
  const std::int64_t lanes_ = job_.loops.lanes;
  const std::int64_t width_ = columns_.source.count;
  Meter meter_{job_, block_, columns_, rows_.source.count};
  std::vector<const float*> window_;  // the rows of one row of tiles
  float* pixels_;
  float* zeros_;
  float* room_;
};

// A line whose kernel is in pieces. It is read once, and transformed for each piece and each interleaved row of tiles.
class Line {
 public:
  Line(const Job& job, const Block& block)
      : job_(job), block_(block), reach_(job.tiling, kWidth, block.tiles[kWidth], true) {
    const std::int64_t piece = job.tiling.geometry.piece;
    const std::int64_t dilation = block.tiles[kHeight].count;
    length_ = tiles_ * (9 - piece) + piece - 1;
    columns_.reserve(block.slices * dilation * length_);
    for (std::int64_t row = 0; row < block.slices * dilation; ++row) {
      const std::int64_t first = row / dilation * piece * dilation + row % dilation;
      for (std::int64_t index = 0; index < length_; ++index) columns_.push_back(reach_.table[first + index * dilation]);
    }
    const std::int64_t pixels = staggered((reach_.source.count + lanes_) * lanes_);
    pixels_ = workspace(Room::kTask, pixels + (tiles_ + 1) * kMaxPositions * lanes_);
    room_ = pixels_ + pixels;
  }

  void transform(const Reader& reader, float* to) {
    const Range source = reach_.source;
    if (source.count > 0)
      reader.read(source.first, 1, source.count, source.count, pixels_, meter_.at(reader.sample(), 0, 0));
    for (std::size_t at = 0; at < columns_.size(); at += length_, to += tiles_ * lanes_) {
      job_.transforms().input({&pixels_, &columns_[at], tiles_}, room_, to, block_.position_stride);
    }
  }

  void write_field(Magnitude* field) const {
    meter_.write_field([](std::int64_t row) { return row; }, field);
  }

 private:
  const Job& job_;
  const Block& block_;
  const Reach reach_;
  Meter meter_{job_, block_, reach_, 1};
  const std::int64_t lanes_ = job_.loops.lanes;
  const std::int64_t tiles_ = block_.tiles[kWidth].count;
  std::int64_t length_;                // of a row of columns
  std::vector<std::int64_t> columns_;  // [pieces][dilation] rows
  float* pixels_;
  float* room_;
};

// Calls f(reader, where that sample and group go).
template <class F>
void for_readers(const Job& job, const Block& block, Range groups, float* inputs, const F& f) {
  const std::int64_t sample_floats = block.slices * block.slice_tiles() * job.loops.lanes;
  for (std::int64_t group = groups.first; group < groups.end(); ++group) {
    for (std::int64_t index = 0; index < block.samples.count; ++index) {
      f(Reader(job, block.samples.first + index, group), inputs + group * block.group_stride + index * sample_floats);
    }
  }
}

}  // namespace

void transform_inputs(const Job& job, const Block& block, Range groups, float* inputs, Magnitude* field) {
  if (job.tiling.pointwise) {
    const Range run = block.tiles[kWidth];
    return for_readers(job, block, groups, inputs, [&](const Reader& reader, float* to) {
      reader.read(run.first, 1, run.count, run.count, to, nullptr);
    });
  }
  if (job.tiling.in_pieces()) {
    Line line(job, block);
    for_readers(job, block, groups, inputs, [&](const Reader& reader, float* to) { line.transform(reader, to); });
    return line.write_field(field);
  }
  Slices slices(job, block);
  for_readers(job, block, groups, inputs, [&](const Reader& reader, float* to) {
    for (std::int64_t slice = 0; slice < block.slices; ++slice, to += block.slice_tiles() * job.loops.lanes) {
      slices.transform(reader, slice, to);
    }
  });
  slices.write_field(field);
}

void list_inputs(const Job& job, const Block& block, Range groups, std::vector<Span>& spans) {
  const Tiling& tiling = job.tiling;
  const auto& axes = tiling.geometry.axes;
  const auto reach = [&](int axis) {
    const Tiles& along = tiling.tiles[axis];
    const std::int64_t first = along.origin + block.tiles[axis].first * along.step;
    const std::int64_t last = first + (block.tiles[axis].count - 1) * along.step + (along.window - 1) * along.gap;
    const auto inside = [&](std::int64_t at) {
      return std::clamp<std::int64_t>(at / axes[axis].upsample, 0, axes[axis].input - 1);
    };
    return Range{inside(first), inside(last) + 1 - inside(first)};
  };
  const std::array<Range, 3> box = {reach(kDepth), reach(kHeight), reach(kWidth)};
  const std::array<std::int64_t, 3> sizes = {axes[kDepth].input, axes[kHeight].input, axes[kWidth].input};
  const std::int64_t end = std::min(groups.end() * job.loops.lanes, tiling.geometry.channels);
  for (std::int64_t sample = block.samples.first; sample < block.samples.end(); ++sample) {
    for (std::int64_t index = groups.first * job.loops.lanes; index < end; ++index) {
      const Input::Channel& channel = job.input.channels[index];
      list_box(channel.data + sample * channel.sample_bytes, size_of(job.input.type), sizes, box, spans);
    }
  }
}

}  // namespace ortnorm::cpu::conv
