// A depthwise convolution on boxes of whole rows.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/depthwise/loops.h"
#include "cpu/conv/reader.h"
#include "cpu/conv/sink.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::conv {

// How a filter is cut into pieces, whose rows share their loads.
struct Pieces {
  explicit Pieces(const Geometry& geometry);

  // The rows of a register tile, in a box of that many.
  std::int64_t tile_rows(std::int64_t rows) const;

  std::int64_t taps = 1;  // down a piece
  // Output rows that are a dilation apart read the same input rows. If a dilated piece has several taps, such rows make
  // a phase, and a register tile lies within one.
  std::int64_t phases = 1;
  std::int64_t count;
};

// The floats that must be readable before and after an input row.
std::int64_t row_margin(const Geometry& geometry);

// Some rows of the output's slice at depth z.
struct Rows {
  Rows(const Geometry& geometry, const Isa& isa, std::int64_t z, Range rows);

  Range places;
  std::int64_t count;
  DepthwiseLoops::Sum sum;
  std::int64_t phase_rows;
  std::vector<std::int64_t> sources;  // for each entry of DepthwiseSums::rows, a place of the input or kPadding
  // An input that is not read where it lies is these runs of places, one after another. `copied` is `sources` in those.
  std::vector<Range> reads;
  std::vector<std::int64_t> copied;
  std::int64_t copied_floats = 0;
};

// One task's. A row shorter than a vector may be stored whole, so with such rows several planes go together only if
// they are consecutive in the sink.
class RowSums {
 public:
  explicit RowSums(const Convolution& convolution);

  // Reads those channels of the convolution's input.
  void read_and_sum(const Rows& rows, std::int64_t sample, Range channels, Sink& sink);
  // From planes of `rows.copied_floats` each.
  void sum_copied(const Rows& rows, Range channels, const float* x, Sink& sink) {
    sum(rows, channels, {x, rows.copied_floats, rows.copied.data()}, sink, nullptr);
  }

 private:
  struct Planes {
    const float* x;
    std::int64_t stride;
    const std::int64_t* sources;
  };

  void sum(const Rows& rows, Range channels, const Planes& planes, Sink& sink, float* spare);

  const Convolution& convolution_;
  const Geometry& geometry_ = convolution_.geometry;
  const Reader reader_{geometry_, convolution_.input, convolution_.isa};
  const std::int64_t margin_ = row_margin(geometry_);
  const std::int64_t panel_width_;
  Scratch<float> edges_;  // DepthwiseSums::zeros and inside
  Scratch<const float*> rows_;
  DepthwiseSums sums_{};
};

}  // namespace ortnorm::cpu::conv
