// A box's input, laid out so that each tap reads it at a constant offset from the outputs.
//
// Along an axis, a segment is the elements that one tap reads, a stride apart, padding included. Taps that differ by
// whole strides can share a segment, which is then longer than the outputs by their reach. A channel is
// [segments of depth, height and width][samples][rows][pitch] floats, and M runs straight through one segment. So the
// reach at the end of each row is summed too, and then dropped.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/conv/reader.h"

namespace ortnorm::cpu::conv {

// Samples, rows and columns of outputs, at one depth.
using BoxShape = std::array<std::int64_t, 3>;

class Staging {
 public:
  // Taps share segments along the axes where `shares` says so.
  Staging(const Geometry& geometry, const BoxShape& largest, std::array<bool, 3> shares, std::int64_t lanes);

  // Of a tap that is live, in the first channel.
  std::int64_t offset(std::int64_t z, std::int64_t y, std::int64_t x) const;
  std::int64_t m(const Patch& box) const;
  // About how many rectangles are copied for each sample of a box.
  double rectangles() const;

  std::int64_t pitch;
  std::int64_t sample_stride;
  std::int64_t channel_stride;

  // The copies that stage one box, for any channels.
  class Copies {
   public:
    Copies(const Staging& staging, const Extent& outputs);

    // Without `pads`, the zeros of padding are in `a` already.
    void run(const Reader& reader, const Loops& loops, Range samples, Range channels, float* a, bool pads) const;

   private:
    // `count` elements from `first` on in a segment, which come from `from` on in the input, or are kPadding.
    struct Run {
      std::int64_t segment;
      std::int64_t first;
      std::int64_t count;
      std::int64_t from;
      std::int64_t step;
    };

    // Consecutive runs along one axis.
    struct Runs {
      const Run* first;
      const Run* last;

      const Run* begin() const { return first; }
      const Run* end() const { return last + 1; }
      Range source() const;  // what they read
    };
    // Where some channels of one sample go.
    struct Destination {
      std::int64_t sample;
      Range channels;
      float* a;
      bool pads;
    };

    void add_runs(int axis);
    void copy(const Reader& reader, const Loops& loops, const Destination& to, const Run& slice, Runs rows,
              Runs columns) const;

    const Staging& staging_;
    const Extent outputs_;
    std::array<std::vector<Run>, 3> runs_;
  };

 private:
  struct Segments {
    Range taps;
    std::int64_t count;  // Tap i of `taps` is in segment i % count.
    std::int64_t shift;  // from one tap of a segment to the next
    std::int64_t reach;
    std::int64_t stride;  // from one segment to the next
  };

  const Geometry& geometry_;
  std::int64_t lanes_;
  std::array<Segments, 3> segments_{};
};

// How many segments the taps along an axis need if they share them, and the reach of those.
struct Sharing {
  Sharing(const Axis& axis, std::int64_t taps);

  std::int64_t segments;
  std::int64_t shift;
  std::int64_t reach;
};

}  // namespace ortnorm::cpu::conv
