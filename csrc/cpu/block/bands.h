// Cuts the rows of a block's depthwise convolution into bands.
//
// A band is whole slabs of rows. Those depend on the shapes alone, and a mean is summed slab by slab, so bands may
// depend on the thread count.
#pragma once

#include <cstdint>

#include "cpu/conv/geometry.h"

namespace ortnorm::cpu::block {

struct Bands {
  // `expanded` is the channels of X if they are expanded first, and otherwise 0.
  Bands(const conv::Geometry& depthwise, std::int64_t expanded);

  // For tasks that take a band with all its channels. False if that would leave threads idle, or expand too many rows
  // twice.
  bool cut_whole(std::int64_t threads);
  // For tasks that take some channels of a band. Returns into how many parts of whole vectors the channels go.
  std::int64_t cut_with_channels(std::int64_t threads, std::int64_t lanes);

  Range slabs_of(std::int64_t band) const { return part_of(slabs, count, band); }
  Range rows_of(Range its_slabs) const;

  const conv::Geometry& geometry;
  std::int64_t slabs = 1;  // a power of two, as is `count`
  std::int64_t count = 1;  // for each sample

 private:
  // The input rows that two bands both expand.
  std::int64_t overlap() const;

  std::int64_t expanded_;
};

}  // namespace ortnorm::cpu::block
