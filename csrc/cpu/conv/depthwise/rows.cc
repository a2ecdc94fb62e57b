#include "cpu/conv/depthwise/rows.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kCachedFloats = 4096;  // of the planes that are summed together, in the first-level cache
constexpr std::int64_t kMostPlanes = 32;

// A piece's rows are read from its first to its last, in one run with those of the piece before if they meet.
void plan_reads(Rows& rows, std::int64_t piece_rows, std::int64_t width) {
  rows.copied = rows.sources;
  for (auto piece = rows.copied.begin(); piece != rows.copied.end(); piece += piece_rows) {
    const auto end = piece + piece_rows;
    const std::int64_t most = *std::max_element(piece, end);
    if (most == kPadding) continue;
    std::int64_t least = most;
    for (auto at = piece; at != end; ++at) least = *at == kPadding ? least : std::min(least, *at);
    if (rows.reads.empty() || least < rows.reads.back().first || least > rows.reads.back().end())
      rows.reads.push_back({least, 0});
    Range& run = rows.reads.back();
    const std::int64_t shift = rows.copied_floats - run.end();
    for (auto at = piece; at != end; ++at) *at += *at == kPadding ? 0 : shift;
    const std::int64_t more = std::max<std::int64_t>(most + width - run.end(), 0);
    run.count += more;
    rows.copied_floats += more;
  }
}

}  // namespace

Pieces::Pieces(const Geometry& geometry) {
  const auto& [depth, height, width] = geometry.axes;
  // A row shorter than a vector may be stored whole, so those are summed in order.
  const bool has_phases = height.stride == 1 && height.output / DepthwiseLoops::most_rows(1) >= height.dilation &&
                          width.output >= kMaxLanes;
  if (height.stride == width.stride && (height.dilation == 1 || has_phases)) {
    for (const std::int64_t each : {3, 5, 7}) taps = height.kernel % each == 0 ? each : taps;
  }
  if (taps > 1) phases = height.dilation;
  count = depth.kernel * height.kernel / taps;
}

std::int64_t Pieces::tile_rows(std::int64_t rows) const {
  const std::int64_t longest = ceil_div(rows, phases);
  return std::min(ceil_div(longest, ceil_div(longest, DepthwiseLoops::most_rows(taps))), rows / phases);
}

std::int64_t row_margin(const Geometry& geometry) {
  return std::max(geometry.axes[kWidth].before, geometry.axes[kWidth].after) + 2 * kMaxLanes;
}

Rows::Rows(const Geometry& geometry, const Isa& isa, std::int64_t z, Range rows) : count(rows.count) {
  const auto& [depth, height, width] = geometry.axes;
  const Pieces pieces(geometry);
  const std::int64_t taps = pieces.taps;
  const std::int64_t phases = pieces.phases;
  const std::int64_t step = taps == 1 ? height.stride : 1;
  places = {(z * height.output + rows.first) * width.output, count * width.output};
  sum = loops_for<DepthwiseLoops>(isa).choose(taps, width.stride, pieces.tile_rows(count));
  phase_rows = (ceil_div(count, phases) - 1) * height.stride / step + taps;
  sources.reserve(pieces.count * phases * phase_rows);
  for (std::int64_t tap_z = 0; tap_z < depth.kernel; ++tap_z) {
    const std::int64_t slice = geometry.source(kDepth, z * depth.stride + tap_z * depth.dilation - depth.before);
    for (std::int64_t tap_y = 0; tap_y < height.kernel; tap_y += taps) {
      const std::int64_t first = rows.first * height.stride + tap_y * height.dilation - height.before;
      for (std::int64_t phase = 0; phase < phases; ++phase) {
        for (std::int64_t index = 0; index < phase_rows; ++index) {
          const std::int64_t at = first + phase + index * phases * step;
          const std::int64_t row = slice == kPadding ? kPadding : geometry.source(kHeight, at);
          sources.push_back(row == kPadding ? kPadding : (slice * height.input + row) * width.input);
        }
      }
    }
  }
  plan_reads(*this, phases * phase_rows, width.input);
}

RowSums::RowSums(const Convolution& convolution)
    : convolution_(convolution), panel_width_(loops_for<gemm::Kernels>(convolution.isa).interleaved.columns) {
  const Axis& width = geometry_.axes[kWidth];
  const std::int64_t row = width.input + 2 * margin_;
  float* const edges = edges_.reserve(2 * row);
  std::fill_n(edges, 2 * row, 0.0F);
  std::memset(edges + row + margin_, 0xFF, width.input * sizeof(float));
  sums_.zeros = edges + margin_;
  sums_.inside = edges + row + margin_;
  sums_.looks_ahead = geometry_.input_plane() >= 1024;
  const Pieces pieces(geometry_);
  sums_.pieces = pieces.count;
  sums_.phases = pieces.phases;
  sums_.kernel_width = width.kernel;
  sums_.dilation = width.dilation;
  sums_.before = width.before;
  sums_.input_width = width.input;
  sums_.output_width = width.output;
  sums_.output_pitch = sums_.phases * width.output;
}

void RowSums::read_and_sum(const Rows& rows, std::int64_t sample, Range channels, Sink& sink) {
  const std::int64_t stride = rows.copied_floats + kMaxLanes;  // The last run may be written as a whole vector.
  const std::int64_t most = std::clamp<std::int64_t>(kCachedFloats / (rows.places.count + stride), 1, kMostPlanes);
  float* const spare = workspace(Workspace::kTask, most * (rows.places.count + stride) + 2 * margin_);
  float* const copy = spare + most * rows.places.count + margin_;
  for (Range part{channels.first, 0}; part.end() < channels.end();) {
    part = {part.end(), std::min(most, channels.end() - part.end())};
    part.count = reader_.alike_planes(part, margin_);
    if (const float* const x = reader_.plain_planes(sample, part, margin_)) {
      sum(rows, part, {x, geometry_.input_plane(), rows.sources.data()}, sink, spare);
      continue;
    }
    float* to = copy;
    for (const Range& run : rows.reads)
      reader_.read_planar(sample, part, run, std::exchange(to, to + run.count), stride);
    sum(rows, part, {copy, stride, rows.copied.data()}, sink, spare);
  }
}

void RowSums::sum(const Rows& rows, Range channels, const Planes& planes, Sink& sink, float* spare) {
  const gemm::PackedB& b = convolution_.weights.packed;
  sums_.x_stride = planes.stride;
  sums_.sources = planes.sources;
  sums_.rows = rows_.reserve(static_cast<std::int64_t>(rows.sources.size()));
  sums_.piece_rows = sums_.phases * rows.phase_rows;
  sums_.phase_rows = rows.phase_rows;
  sums_.output_height = rows.count / sums_.phases;
  sums_.longer_phases = rows.count % sums_.phases;
  for (std::int64_t first = channels.first; first < channels.end(); first += sums_.planes) {
    const std::int64_t panel = first / panel_width_;
    sums_.planes = std::min(channels.end(), (panel + 1) * panel_width_) - first;
    sums_.x = planes.x + (first - channels.first) * planes.stride;
    sums_.weights = b.at(panel, 0, 0) + (first - panel * panel_width_);
    sums_.weights_stride = b.row_stride(panel);
    sums_.target = sink.target({first, sums_.planes}, bare_target(spare, rows.places.count));
    rows.sum(sums_);
    sink.take({first, sums_.planes}, sums_.target);
  }
}

}  // namespace ortnorm::cpu::conv
