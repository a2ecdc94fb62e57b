#include "cpu/block/bands.h"

#include <algorithm>
#include <cmath>

namespace ortnorm::cpu::block {
namespace {

using conv::kHeight;
using conv::kWidth;

constexpr std::int64_t kFewestRows = 6;
constexpr std::int64_t kNarrowest = 8;  // So a slab has two vectors of places, as rounding needs.
// A band's X stays in the second-level cache for all channels. Its result had better too, but not at the price of
// expanding more rows twice.
constexpr std::int64_t kInputFloats = 96 << 10;
constexpr std::int64_t kOutputFloats = 64 << 10;
constexpr std::int64_t kExpandedOutputFloats = 256 << 10;

}  // namespace

Bands::Bands(const conv::Geometry& depthwise, std::int64_t expanded) : geometry(depthwise), expanded_(expanded) {
  while (geometry.axes[kWidth].output >= kNarrowest && 2 * slabs * kFewestRows <= geometry.axes[kHeight].output)
    slabs *= 2;
  while (count < slabs && expanded * geometry.input_plane() > count * kInputFloats) count *= 2;
}

bool Bands::cut_whole(std::int64_t threads) {
  std::int64_t bands = count;
  const std::int64_t most = expanded_ > 0 ? kExpandedOutputFloats : kOutputFloats;
  while (bands < slabs && geometry.channels * geometry.output_plane() > bands * most) bands *= 2;
  while (!balanced(geometry.samples * bands, threads)) {
    bands *= 2;
    if (bands > slabs || 4 * (bands - 1) * overlap() > geometry.axes[kHeight].input) return false;
  }
  count = bands;
  return true;
}

std::int64_t Bands::cut_with_channels(std::int64_t threads, std::int64_t lanes) {
  // A row shorter than a vector may be stored whole, which would run on into the next band.
  const std::int64_t most = geometry.axes[kWidth].output < lanes ? 1 : slabs;
  const std::int64_t units = ceil_div(geometry.channels, lanes);
  std::int64_t best_parts = 1;
  double best = HUGE_VAL;
  for (std::int64_t bands = std::min(count, most); bands <= most; bands *= 2) {
    for (std::int64_t parts = 1; parts <= std::min(units, threads); ++parts) {
      // Reading X is like a few more channels. Threads that write parts of one plane take cache lines from each other.
      const double time =
          conv::product_of(ceil_div(geometry.samples * bands * parts, threads),
                           ceil_div(geometry.axes[kHeight].input, bands) + (bands > 1 ? overlap() + kFewestRows : 0),
                           ceil_div(units, parts) * lanes + 4);
      if (time < best) {
        best = time;
        best_parts = parts;
        count = bands;
      }
    }
  }
  return best_parts;
}

Range Bands::rows_of(Range its_slabs) const {
  const std::int64_t height = geometry.axes[kHeight].output;
  const std::int64_t first = its_slabs.first * height / slabs;
  return {first, its_slabs.end() * height / slabs - first};
}

std::int64_t Bands::overlap() const {
  return expanded_ > 0 ? geometry.axes[kHeight].kernel - geometry.axes[kHeight].stride : 0;
}

}  // namespace ortnorm::cpu::block
