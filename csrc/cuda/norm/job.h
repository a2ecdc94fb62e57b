// A norm as the kernels see it.
//
// The tensor is [planes, lines, width], and each set of elements that shares statistics is a rectangle in a plane:
//
//                       planes        lines         width         a set
//   layer, RMS          rows          1             the row       a line
//   one inner axis      axes before   that axis     axes after    a column
//   channels first      samples       channels      spatial       a group's lines
//   channels last       samples       spatial       channels      a group's columns
//
// BatchNorm's sets also run through all the planes. A team of threads brings one tile, a rectangle too, into shared
// memory. A tile holds one set, or several narrow ones side by side, or a piece of those when they are too large.
#pragma once

#include <cstdint>

#include "core/types.h"
#include "cuda/runtime/device.h"
#include "ops/activation.h"
#include "ops/norm/moments.h"

namespace ortnorm::cuda {

// A multiprocessor holds one block of the first size, with 64 registers to a thread, or two of the second, with 80.
// With sets side by side a thread holds a scaling for each element of a pack.
inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxSideBySideThreads = 384;
inline constexpr int kMaxParts = 8;

// What the planner must know of sums.cuh.
inline constexpr int kTries = 2;
inline constexpr int kSumsBytes = 8;
inline constexpr int kSpreadBytes = 12;

struct View {
  std::int64_t planes, lines, width;
  std::int64_t set_lines, set_width;  // each divides the plane's, and at least one equals it
  bool across_planes;

  std::int64_t sets_in_plane() const { return (lines / set_lines) * (width / set_width); }
  std::int64_t sets() const { return sets_in_plane() * (across_planes ? 1 : planes); }
  std::int64_t set_size() const { return set_lines * set_width * (across_planes ? planes : 1); }
};

// Element (plane, line, position) is at data + (plane / repeat % period) * plane_bytes + line * line_bytes +
// position * step_bytes. Absent when data is null.
struct Operand {
  char* data;
  std::int64_t repeat, period;  // a period of 0 never wraps
  std::int64_t plane_bytes, line_bytes;
  std::int64_t walk_bytes;  // from one pack of a thread to its next
  int step_bytes;           // the element size, or 0
  DType type;
  bool plain;  // repeat is 1 and period is 0
};

// One of the joined inputs: the rectangle of each plane that it fills. Its coordinates start at that corner.
struct Part {
  Operand operand;
  std::int64_t top, bottom, left, right;
};

// Divides numbers below 2^31 by a multiplication, as Granlund and Montgomery do: each thread finds its tile with four
// divisions, and has only a few dozen elements to spread them over.
struct Divisor {
  std::uint32_t value, multiplier, shift;

  static Divisor of(std::int64_t value) {
    std::uint32_t shift = 0;
    const auto divisor = static_cast<std::uint64_t>(value);
    while ((std::uint64_t{1} << shift) < divisor) ++shift;
    const std::uint64_t multiplier = (((std::uint64_t{1} << shift) - divisor) << 32U) / divisor + 1;
    return {static_cast<std::uint32_t>(divisor), static_cast<std::uint32_t>(multiplier), shift};
  }

  ORTNORM_HOST_DEVICE std::uint32_t divide(std::uint32_t number) const {
    return (static_cast<std::uint32_t>(std::uint64_t{number} * multiplier >> 32U) + number) >> shift;
  }
};

// A plane is cut into bands, as high as a set, and strips, as wide as a set or as the sets of one tile together. Where
// a band meets a strip is one tile, or several pieces.
struct Tiling {
  int pack;                     // elements in one access: 16 bytes' worth, or 1
  bool side_by_side;            // a tile holds several sets
  int height, width;            // of a full tile
  int last_height, last_width;  // of the tiles that end a band, and a strip (with sets side by side, the plane)
  int sets;                     // in a full tile
  std::int64_t strip_width, sets_in_plane, tiles_in_plane;
  Divisor bands, strips, pieces_down, pieces_across;
  Divisor team;        // threads to a tile: a power of two within a warp, or the whole block
  Divisor set_width;   // with sets side by side
  int set_team_bits;   // 2 to this power of threads pool one set there, or its partials
  int teams, threads;  // in a block
  // A team's threads stand in rows and columns over the tile's top left corner. Either there is a row for each line and
  // they step along it, or a column for each pack of a line and they step down.
  Divisor columns;
  int rows;
  int line_step, position_step, slot_step;
  // Shared memory holds the tiles; sums or moments on their way to being pooled; each set's spread; each column's
  // scaling.
  int sums_at, moments_at, spreads_at, scaling_at, shared_bytes;
};

// Where a launch gets the moments of a set.
enum class Statistics : std::uint8_t {
  kMeasured,  // from the tile
  kPartials,  // pooled from those that an earlier launch stored
  kGiven,     // from the inputs mean and var
};

// Moments of the pieces of each set, as [sets, pieces].
struct Partials {
  Moments* data;
  std::int64_t pieces;
};

// One value for each set.
struct PerSet {
  void* data;
  DType type;
};

struct Job {
  View view;
  Tiling tiling;
  std::int64_t first_plane;  // of this launch
  std::uint32_t tiles;       // in this launch

  Statistics statistics;
  bool centered;   // false for RMS statistics
  bool reads_sum;  // X is the Sum that the launch before wrote
  bool adds;       // there is an addend, or Sum is wanted
  bool steady;     // a thread meets one pack of each parameter, or one value if its tile lies in one set
  bool reports;    // an output holds statistics
  Activation activation;
  int part_count;
  double set_size, set_share;  // elements in a set, and the reciprocal
  double epsilon, alpha, momentum;
  // deviation = max(sqrt(moment + epsilon) * root_weight, floor) + outer_epsilon, so epsilon is divided by the weight.
  double root_weight, floor, outer_epsilon;
  bool plain_root;  // none of those three counts, nor keeps_zero
  bool keeps_zero;
  bool subtracts;  // the mean
  Partials partials;

  Operand y, sum;  // without y, the launch stores partials instead
  Operand scale, bias, mod_scale, mod_bias, skip, skip_bias;
  Part parts[kMaxParts];
  PerSet given_mean, given_var, mean, inv_std_dev, running_mean, running_var;
};

}  // namespace ortnorm::cuda
