#include "cpu/conv/planar/boxes.h"

#include <algorithm>
#include <utility>

namespace ortnorm::cpu::conv {
namespace {

// A box's A stays in the second-level cache, unless that leaves too few vectors to pay for reading the weights.
constexpr std::int64_t kBoxFloats = 48 << 10;
constexpr std::int64_t kFewestVectors = 12;
constexpr std::int64_t kMostVectors = 96;
constexpr std::int64_t kMostDepthwiseVectors = 384;  // One plane at a time is read and written.
constexpr std::int64_t kTileVectors = 3;
constexpr std::int64_t kStripVectors = 2;

}  // namespace

Boxes::Boxes(const Geometry& geometry, std::int64_t lanes, std::int64_t threads, bool rounds)
    : geometry_(geometry),
      lanes_(lanes),
      unit_((rounds ? kStripVectors : kTileVectors) * lanes),
      units_(std::max<std::int64_t>((geometry.axes[kWidth].output + lanes) / unit_, 1)) {
  const std::int64_t channels = geometry.channels / geometry.groups;
  std::int64_t copies = channels * geometry.live_taps(kDepth).count;
  for (const int axis : {kHeight, kWidth})
    copies *= Sharing(geometry.axes[axis], geometry.live_taps(axis).count).segments;
  if (rounds) copies = std::max(copies, channels * geometry.taps() / 2);
  const std::int64_t wanted = std::clamp(kBoxFloats / (copies * lanes), kFewestVectors,
                                         geometry.is_depthwise() ? kMostDepthwiseVectors : kMostVectors);
  const double products =
      product_of(geometry.samples, geometry.output_plane(), geometry.filters, channels * geometry.live_taps() + 16);
  threads = threads_for(products / product_of(lanes), threads);
  const std::int64_t most_parts = geometry.groups > 1 ? geometry.groups : ceil_div(geometry.filters, 4 * lanes);
  // Threads that take whole planes pass no cache lines to each other.
  const std::int64_t fewest_parts =
      geometry.groups > 1 && balanced(geometry.groups, threads) ? std::min(threads, most_parts) : 1;
  for (const std::int64_t share : {24, 20, 16, 12, 8, 4, 2, 1}) {
    const std::int64_t vectors = std::max(wanted * share / 24, kTileVectors);
    divide(vectors * lanes);
    for (parts = fewest_parts; parts < most_parts && !balanced(count * parts, threads);) ++parts;
    // Parts of the filters each stage the whole box, so smaller boxes come first.
    const bool is_cheap = parts == 1 || geometry.groups > 1 || vectors <= kFewestVectors;
    if (is_cheap && balanced(count * parts, threads)) break;
  }
}

void Boxes::divide(std::int64_t m) {
  const auto& [depth, height, width] = geometry_.axes;
  const auto cut = [](std::int64_t size, std::int64_t most) { return ceil_div(size, std::max<std::int64_t>(most, 1)); };
  cut_[kWidth] = height.output > 1 && width.output <= 2 * m ? 1 : cut(units_, m / unit_);
  cut_[kHeight] = cut(height.output, m / width.output);
  cut_[0] = cut(geometry_.samples, m / (height.output * width.output));
  count = cut_[0] * depth.output * cut_[kHeight] * cut_[kWidth];
}

Patch Boxes::box(std::int64_t index) const {
  const auto next = [&index](std::int64_t count) { return std::exchange(index, index / count) % count; };
  const auto& [depth, height, width] = geometry_.axes;
  const Range units = part_of(units_, cut_[kWidth], next(cut_[kWidth]));
  const Range rows = part_of(height.output, cut_[kHeight], next(cut_[kHeight]));
  const Range slice{next(depth.output), 1};
  const std::int64_t end = units.end() == units_ ? width.output : units.end() * unit_;
  return {part_of(geometry_.samples, cut_[0], index), slice, rows, {units.first * unit_, end - units.first * unit_}};
}

BoxShape Boxes::largest() const {
  const Patch first = box(0);
  return {first[0].count, first[1 + kHeight].count,
          std::max(first[1 + kWidth].count, box(cut_[kWidth] - 1)[1 + kWidth].count)};
}

// A shared segment is staged once for several taps, but its reach is summed in vain unless it ends the box.
std::array<bool, 3> Boxes::shares() const {
  const auto [samples, rows, columns] = largest();
  const std::int64_t down = geometry_.live_taps(kHeight).count;
  const std::int64_t along = geometry_.live_taps(kWidth).count;
  const Sharing height(geometry_.axes[kHeight], down);
  const Sharing width(geometry_.axes[kWidth], along);
  const bool shares_rows = samples == 1 && height.segments * (rows + height.reach) < down * rows;
  const std::int64_t staged_rows = shares_rows ? height.segments * (rows + height.reach) : samples * down * rows;
  // In the time of a vector multiply-add, for each channel.
  const std::int64_t vain =
      (samples * rows - 1) * width.reach * down * along * geometry_.filters / geometry_.groups / lanes_;
  const auto copying = [&](std::int64_t length) { return staged_rows * (3 * length / lanes_ + 12); };
  return {false, shares_rows, vain + width.segments * copying(columns + width.reach) < along * copying(columns)};
}

}  // namespace ortnorm::cpu::conv
