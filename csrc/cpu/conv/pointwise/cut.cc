#include "cpu/conv/pointwise/cut.h"

#include <algorithm>
#include <cmath>

#include "cpu/conv/pointwise/loops.h"

namespace ortnorm::cpu::conv {
namespace {

// A box's A stays in the second-level cache, unless that leaves too few vectors to pay for reading the weights.
constexpr std::int64_t kBoxFloats = 64 << 10;
constexpr std::int64_t kFewestVectors = 12;
constexpr std::int64_t kMostVectors = 72;

}  // namespace

double effort_of(const Geometry& geometry, std::int64_t lanes) {
  return product_of(geometry.samples, geometry.output_plane() + 6,
                    geometry.channels / geometry.groups * geometry.taps() + 8, geometry.filters) /
         product_of(lanes);
}

Cut::Cut(const Geometry& geometry, std::int64_t lanes, std::int64_t threads, bool rounds) : geometry_(geometry) {
  const std::int64_t plane = geometry.output_plane();
  const std::int64_t strip_vectors = rounds ? 2 : PointwiseLoops::kStripVectors;
  strip_ = strip_vectors * lanes;
  strips_ = std::max<std::int64_t>((plane + (rounds ? 0 : lanes)) / strip_, 1);
  boxes = ceil_div(strips_,
                   std::clamp(kBoxFloats / (geometry.channels * lanes), kFewestVectors, kMostVectors) / strip_vectors);
  unit_ = plane < PointwiseLoops::kFewestForStrips || (rounds && plane < strip_)
              ? 4 * lanes
              : lanes;  // A tail alone needs whole panels.
  const std::int64_t units = ceil_div(geometry.filters, unit_);

  threads = threads_for(effort_of(geometry, lanes), threads);
  is_shared_ = threads > 1;
  // Where each thread has one box, a strip more than the others would cost more than some short strips.
  const auto cuts_vectors = [&](std::int64_t cut) {
    return !rounds && cut > 1 && geometry.samples * cut <= threads && strips_ % cut != 0;
  };
  const std::int64_t fewest = boxes;
  double best = HUGE_VAL;
  for (std::int64_t count = 1; is_shared_ && count <= std::min(units, threads); ++count) {
    const std::int64_t turns = ceil_div(geometry.samples * fewest * count, threads);
    const std::int64_t cut = std::clamp(turns * threads / (geometry.samples * count), fewest, strips_);
    // Reading the weights is like multiplying a few more places, and reading X like a few more filters. Threads that
    // share a plane of Y pass a cache line to each other, which short sums do not hide.
    const double time =
        product_of(ceil_div(geometry.samples * cut * count, threads),
                   (cuts_vectors(cut) ? ceil_div(plane, cut * lanes) * lanes : ceil_div(strips_, cut) * strip_) + 4 +
                       (cut > fewest ? 512 / geometry.channels : 0),
                   ceil_div(units, count) * unit_ + (rounds ? 16 : 4));
    if (time < best) {
      best = time;
      boxes = cut;
      parts = count;
    }
  }
  if (cuts_vectors(boxes)) {
    strip_ = lanes;
    strips_ = plane / lanes;
  }
}

Range Cut::places(std::int64_t box) const {
  const Range strips = part_of(strips_, boxes, box);
  const std::int64_t end = strips.end() == strips_ ? geometry_.output_plane() : strips.end() * strip_;
  return {strips.first * strip_, end - strips.first * strip_};
}

}  // namespace ortnorm::cpu::conv
