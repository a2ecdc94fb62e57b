#include "cpu/conv/planar/staging.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kChannelsAtOnce = 8;

}  // namespace

Sharing::Sharing(const Axis& axis, std::int64_t taps) {
  const std::int64_t common = std::gcd(axis.stride, axis.dilation);
  segments = std::min(taps, axis.stride / common);
  shift = axis.dilation / common;
  reach = (taps - 1) / segments * shift;
}

Staging::Staging(const Geometry& geometry, const BoxShape& largest, std::array<bool, 3> shares, std::int64_t lanes)
    : geometry_(geometry), lanes_(lanes) {
  for (const int axis : {kDepth, kHeight, kWidth}) {
    const Range taps = geometry.live_taps(axis);
    const Sharing sharing(geometry.axes[axis], taps.count);
    segments_[axis] = shares[axis] ? Segments{taps, sharing.segments, sharing.shift, sharing.reach, 0}
                                   : Segments{taps, taps.count, 0, 0, 0};
  }
  pitch = largest[kWidth] + segments_[kWidth].reach;
  sample_stride = (largest[kHeight] + segments_[kHeight].reach) * pitch;
  std::int64_t floats = ceil_div(largest[0] * sample_stride, lanes) * lanes;
  for (const int axis : {kWidth, kHeight, kDepth}) {
    segments_[axis].stride = floats;
    floats *= segments_[axis].count;
  }
  channel_stride = staggered(floats + lanes);
}

std::int64_t Staging::offset(std::int64_t z, std::int64_t y, std::int64_t x) const {
  const auto along = [&](int axis, std::int64_t tap, std::int64_t step) {
    const Segments& segments = segments_[axis];
    tap -= segments.taps.first;
    return tap % segments.count * segments.stride + tap / segments.count * segments.shift * step;
  };
  return along(kDepth, z, 0) + along(kHeight, y, pitch) + along(kWidth, x, 1);
}

std::int64_t Staging::m(const Patch& box) const {
  return (box[0].count - 1) * sample_stride + (box[1 + kHeight].count - 1) * pitch + box[1 + kWidth].count;
}

double Staging::rectangles() const {
  return product_of(ceil_div(geometry_.channels, kChannelsAtOnce), segments_[kDepth].count, segments_[kHeight].count,
                    segments_[kWidth].count);
}

Staging::Copies::Copies(const Staging& staging, const Extent& outputs) : staging_(staging), outputs_(outputs) {
  for (const int axis : {kDepth, kHeight, kWidth}) add_runs(axis);
}

void Staging::Copies::add_runs(int axis) {
  const Geometry& geometry = staging_.geometry_;
  const Axis& along = geometry.axes[axis];
  const Segments& segments = staging_.segments_[axis];
  std::vector<Run>& runs = runs_[axis];
  runs.reserve(3 * segments.count);
  for (std::int64_t segment = 0; segment < segments.count; ++segment) {
    const std::int64_t origin =
        outputs_[axis].first * along.stride + (segments.taps.first + segment) * along.dilation - along.before;
    const std::int64_t length =
        outputs_[axis].count + (segments.taps.count - 1 - segment) / segments.count * segments.shift;
    for (std::int64_t index = 0; index < length; index += runs.back().count) {
      const std::int64_t at = origin + index * along.stride;
      Run& run = runs.emplace_back(Run{segment, index, 1, geometry.source(axis, at), 0});
      if (along.upsample == 1 && at == run.from && at != kPadding) {
        run.step = along.stride;
        run.count = std::min(length - index, ceil_div(along.input - at, along.stride));
      } else if (geometry.pad_mode == PadMode::kConstant && run.from == kPadding) {
        run.count = at < 0 ? std::min(length - index, ceil_div(-at, along.stride)) : length - index;
      }
    }
  }
}

Range Staging::Copies::Runs::source() const {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  std::int64_t most = kPadding;
  for (const Run& run : *this) {
    if (run.from == kPadding) continue;
    least = std::min(least, run.from);
    most = std::max(most, run.from + (run.count - 1) * run.step);
  }
  return most == kPadding ? Range{0, 0} : Range{least, most + 1 - least};
}

void Staging::Copies::run(const Reader& reader, const Loops& loops, Range samples, Range channels, float* a,
                          bool pads) const {
  const Geometry& geometry = staging_.geometry_;
  const Runs rows{runs_[kHeight].data(), &runs_[kHeight].back()};
  const Runs columns{runs_[kWidth].data(), &runs_[kWidth].back()};
  for (std::int64_t sample = samples.first; sample < samples.end(); ++sample, a += staging_.sample_stride) {
    if (geometry.is_pointwise()) {
      reader.read_planar(sample, channels, outputs_[kWidth], a, staging_.channel_stride);
      continue;
    }
    for (std::int64_t done = 0; done < channels.count; done += kChannelsAtOnce) {
      const Destination to{sample,
                           {channels.first + done, std::min(kChannelsAtOnce, channels.count - done)},
                           a + done * staging_.channel_stride,
                           pads};
      for (const Run& slice : runs_[kDepth]) {
        if (geometry.pad_mode != PadMode::kWrap) {
          copy(reader, loops, to, slice, rows, columns);
          continue;
        }
        for (const Run& row : rows) {  // Together they could span the whole plane.
          for (const Run& column : columns) copy(reader, loops, to, slice, {&row, &row}, {&column, &column});
        }
      }
    }
  }
}

// Unless the input is plain, the rectangle that holds all those runs is first normalized into scratch.
void Staging::Copies::copy(const Reader& reader, const Loops& loops, const Destination& to, const Run& slice, Runs rows,
                           Runs columns) const {
  const auto& axes = staging_.geometry_.axes;
  const std::int64_t width = axes[kWidth].input;
  const Range down = rows.source();
  const Range along = columns.source();
  const bool reads = slice.from != kPadding && down.count * along.count > 0;
  const std::int64_t place = (slice.from * axes[kHeight].input + down.first) * width + along.first;
  const float* planes[kChannelsAtOnce];
  std::int64_t pitch = width;
  if (reads && reader.plain_planes(to.sample, {0, 1}) != nullptr) {
    for (std::int64_t i = 0; i < to.channels.count; ++i)
      planes[i] = reader.plain_planes(to.sample, {to.channels.first + i, 1}) + place;
  } else if (reads) {
    pitch = along.count;
    const std::int64_t stride = staggered(down.count * pitch + staging_.lanes_);
    float* const scratch = workspace(Workspace::kB, to.channels.count * stride);
    const std::int64_t run = pitch == width ? down.count : 1;  // Whole rows are one run.
    for (std::int64_t row = 0; row < down.count; row += run) {
      reader.read_planar(to.sample, to.channels, {place + row * width, run * pitch}, scratch + row * pitch, stride);
    }
    for (std::int64_t i = 0; i < to.channels.count; ++i) planes[i] = scratch + i * stride;
  }
  const auto& segments = staging_.segments_;
  for (const Run& y : rows) {
    float* const row = to.a + slice.segment * segments[kDepth].stride + y.segment * segments[kHeight].stride +
                       y.first * staging_.pitch;
    for (const Run& x : columns) {
      const bool is_padding = !reads || y.from == kPadding || x.from == kPadding;
      if (is_padding && !to.pads) continue;
      loops.copy_rectangle({is_padding ? nullptr : planes, (y.from - down.first) * pitch + x.from - along.first,
                            y.count > 1 ? y.step * pitch : 0, x.step,
                            row + x.segment * segments[kWidth].stride + x.first, staging_.channel_stride,
                            staging_.pitch, to.channels.count, y.count, x.count});
    }
  }
}

}  // namespace ortnorm::cpu::conv
