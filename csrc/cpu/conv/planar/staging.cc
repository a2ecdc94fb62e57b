#include "cpu/conv/planar/staging.h"

#include <algorithm>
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

Staging::Copies::Copies(const Staging& staging, const Extent& its_outputs) : outputs(its_outputs), staging_(staging) {
  for (const int axis : {kDepth, kHeight, kWidth}) add_runs(axis);
}

void Staging::Copies::add_runs(int axis) {
  const Geometry& geometry = staging_.geometry_;
  const Axis& along = geometry.axes[axis];
  const Segments& segments = staging_.segments_[axis];
  std::vector<Run>& runs = runs_[axis];
  runs.reserve(3 * segments.count);
  std::int64_t least = along.input;
  std::int64_t most = kPadding;
  for (std::int64_t segment = 0; segment < segments.count; ++segment) {
    const std::int64_t origin =
        outputs[axis].first * along.stride + (segments.taps.first + segment) * along.dilation - along.before;
    const std::int64_t length =
        outputs[axis].count + (segments.taps.count - 1 - segment) / segments.count * segments.shift;
    for (std::int64_t index = 0; index < length; index += runs.back().count) {
      const std::int64_t at = origin + index * along.stride;
      Run& run = runs.emplace_back(Run{segment, index, 1, geometry.source(axis, at), 0});
      if (along.upsample == 1 && at == run.from && at != kPadding) {
        run.step = along.stride;
        run.count = std::min(length - index, ceil_div(along.input - at, along.stride));
      } else if (geometry.pad_mode == PadMode::kConstant && run.from == kPadding) {
        run.count = at < 0 ? std::min(length - index, ceil_div(-at, along.stride)) : length - index;
      }
      if (run.from == kPadding) continue;
      least = std::min(least, run.from);
      most = std::max(most, run.from + (run.count - 1) * run.step);
    }
  }
  if (most != kPadding) source[axis] = {least, most + 1 - least};
}

void Staging::Copies::run(const Reader& reader, const Loops& loops, Range samples, Range channels, float* a,
                          bool pads) const {
  const Geometry& geometry = staging_.geometry_;
  const std::int64_t stride = staging_.channel_stride;
  const std::int64_t width = geometry.axes[kWidth].input;
  const auto [depth, rows, columns] = source;
  const bool is_empty = depth.count * rows.count * columns.count == 0;
  // Unless the input is plain, its part is first normalized into scratch, a few channels at a time.
  const bool is_plain = reader.plain_plane(samples.first, 0) != nullptr;
  const std::int64_t scratch_stride = staggered(rows.count * columns.count + staging_.lanes_);
  float* const scratch = is_plain ? nullptr : workspace(Workspace::kB, kChannelsAtOnce * scratch_stride);
  for (std::int64_t sample = samples.first; sample < samples.end(); ++sample, a += staging_.sample_stride) {
    if (geometry.is_pointwise()) {
      reader.read_planar(sample, channels, columns, a, stride);
      continue;
    }
    for (std::int64_t done = 0; done < channels.count; done += kChannelsAtOnce) {
      const Range batch{channels.first + done, std::min(kChannelsAtOnce, channels.count - done)};
      for (const Run& slice : runs_[kDepth]) {
        const float* planes[kChannelsAtOnce];
        const bool reads = slice.from != kPadding && !is_empty;
        const std::int64_t place = (slice.from * geometry.axes[kHeight].input + rows.first) * width + columns.first;
        for (std::int64_t index = 0; reads && index < batch.count; ++index) {
          planes[index] =
              is_plain ? reader.plain_plane(sample, batch.first + index) + place : scratch + index * scratch_stride;
        }
        const std::int64_t run = columns.count == width ? rows.count : 1;  // Whole rows are one run.
        for (std::int64_t row = 0; reads && !is_plain && row < rows.count; row += run) {
          reader.read_planar(sample, batch, {place + row * width, run * columns.count}, scratch + row * columns.count,
                             scratch_stride);
        }
        copy_slice(loops, slice,
                   {reads ? planes : nullptr, 0, 0, 0, a + done * stride, stride, staging_.pitch, batch.count, 0, 0},
                   is_plain ? width : columns.count, pads);
      }
    }
  }
}

void Staging::Copies::copy_slice(const Loops& loops, const Run& slice, Rectangle rectangle, std::int64_t from_pitch,
                                 bool pads) const {
  const auto& [depth, height, width] = staging_.segments_;
  const float* const* const planes = rectangle.from;
  float* const to = rectangle.to + slice.segment * depth.stride;
  for (const Run& rows : runs_[kHeight]) {
    for (const Run& columns : runs_[kWidth]) {
      rectangle.from = rows.from == kPadding || columns.from == kPadding ? nullptr : planes;
      if (rectangle.from == nullptr && !pads) continue;
      rectangle.at = (rows.from - source[kHeight].first) * from_pitch + columns.from - source[kWidth].first;
      rectangle.row_step = rows.count > 1 ? rows.step * from_pitch : 0;
      rectangle.step = columns.step;
      rectangle.to = to + rows.segment * height.stride + columns.segment * width.stride + rows.first * staging_.pitch +
                     columns.first;
      rectangle.rows = rows.count;
      rectangle.columns = columns.count;
      loops.copy_rectangle(rectangle);
    }
  }
}

}  // namespace ortnorm::cpu::conv
