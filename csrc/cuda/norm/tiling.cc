#include "cuda/norm/tiling.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/tensor.h"
#include "cuda/runtime/launch.h"

namespace ortnorm::cuda {
namespace {

// These follow from an H100's 132 multiprocessors with 227 KB of shared memory each.
constexpr std::int64_t kBusyBlocks = 128;
constexpr std::int64_t kBusyThreads = kBusyBlocks * kMaxThreads;
constexpr int kLargestTileBytes = 96 * 1024;  // two to a multiprocessor: one loads while the other computes
constexpr int kSmallTileBytes = 32 * 1024;    // done sooner by one block than a second launch would start
constexpr int kPieceThreads = 256;
constexpr int kSharedBlockThreads = 128;  // of a block whose teams are no larger than a warp

constexpr int kCacheLineBytes = 128;
constexpr int kMaxColumns = kMaxSideBySideThreads;  // of a tile with sets side by side
// Room for all that shared memory holds beside the tiles.
constexpr int kReservedBytes = kMaxColumns * static_cast<int>(sizeof(Moments) + 3 * sizeof(double));

std::int64_t round_up(std::int64_t size, std::int64_t unit) { return ceil_div(size, unit) * unit; }

int power_of_two_from(std::int64_t least) {
  int power = 1;
  while (power < least) power *= 2;
  return power;
}

// The size, a multiple of `unit` and at most `limit`, that cuts `size` into the fewest and most even pieces.
int even_piece(std::int64_t size, std::int64_t limit, std::int64_t unit = 1) {
  const std::int64_t units = size / unit;
  return static_cast<int>(ceil_div(units, ceil_div(units, std::max<std::int64_t>(limit / unit, 1))) * unit);
}

int last_piece(std::int64_t size, int piece) { return static_cast<int>((size - 1) % piece) + 1; }

class Planner {
 public:
  explicit Planner(const TilingRequest& request)
      : request_(request),
        view_(request.view),
        bytes_(request.element_bytes),
        largest_tile_(std::min(kLargestTileBytes, request.shared_limit - kReservedBytes) / bytes_) {}

  Tiling plan() {
    choose_pack();
    choose_strips();
    choose_tile();
    choose_threads();
    lay_out_shared_memory();
    return tiling_;
  }

 private:
  void choose_pack() {
    const int wide = kPackBytes / bytes_;
    const bool sets_allow = view_.set_width % wide == 0 || std::lcm(view_.set_width, wide) <= kMaxColumns;
    tiling_.pack = request_.packable && view_.width % wide == 0 && sets_allow ? wide : 1;
    // A thread's share spreads its fixed costs, unless that would leave the chip short of threads.
    const std::int64_t packs = view_.planes * view_.lines * view_.width / tiling_.pack;
    packs_per_thread_ = std::clamp<std::int64_t>(packs / kBusyThreads, 2, tiling_.pack > 1 ? 8 : 16);
    // Smaller pieces would cost more in partials than they gain in blocks.
    piece_ = std::min(kPieceThreads * std::max<std::int64_t>(packs_per_thread_, 4) * tiling_.pack, largest_tile_);
  }

  void choose_strips() {
    const bool narrow = view_.set_width % tiling_.pack != 0 || view_.set_width * bytes_ < kCacheLineBytes;
    tiling_.side_by_side = narrow && view_.set_width < view_.width;
    tiling_.strip_width = tiling_.side_by_side ? shared_strip_width() : view_.set_width;
    tiling_.sets = static_cast<int>(tiling_.strip_width / view_.set_width);
    tiling_.sets_in_plane = view_.sets_in_plane();
  }

  // Narrow strips keep sets whole, or in few pieces; wide ones make longer runs in memory.
  std::int64_t shared_strip_width() const {
    const std::int64_t unit = std::lcm(view_.set_width, tiling_.pack);
    const std::int64_t line = round_up(kCacheLineBytes / bytes_, unit);
    const std::int64_t half_line = round_up(kCacheLineBytes / 2 / bytes_, unit);
    std::int64_t width = request_.measures ? line : std::max<std::int64_t>(4 * kCacheLineBytes / bytes_, unit);
    if (request_.measures && view_.lines * line > largest_tile_ && view_.lines * half_line <= largest_tile_) {
      width = half_line;
    }
    width = std::max(width, piece_ / view_.lines);
    return std::min(view_.width, std::min<std::int64_t>(width, kMaxColumns) / unit * unit);
  }

  void choose_tile() {
    const std::int64_t whole = view_.set_lines * tiling_.strip_width;
    const std::int64_t bands = view_.lines / view_.set_lines;
    const std::int64_t strips = ceil_div(view_.width, tiling_.strip_width);
    const bool read_once = request_.measures && !view_.across_planes && whole <= largest_tile_ &&
                           (view_.planes * bands * strips >= kBusyBlocks || whole * bytes_ <= kSmallTileBytes);
    const std::int64_t limit = read_once ? whole : piece_;
    tiling_.width = tiling_.side_by_side ? static_cast<int>(tiling_.strip_width)
                                         : even_piece(tiling_.strip_width, limit, tiling_.pack);
    tiling_.height = even_piece(view_.set_lines, limit / tiling_.width);
    tiling_.last_width = last_piece(tiling_.side_by_side ? view_.width : tiling_.strip_width, tiling_.width);
    tiling_.last_height = last_piece(view_.set_lines, tiling_.height);

    const std::int64_t across = ceil_div(tiling_.strip_width, tiling_.width);
    const std::int64_t down = ceil_div(view_.set_lines, tiling_.height);
    tiling_.tiles_in_plane = bands * strips * down * across;
    if (tiling_.tiles_in_plane > kMaxBlocks) {
      fail(request_.op, "a sample has ", tiling_.tiles_in_plane, " groups or pieces of groups, but on CUDA at most ",
           kMaxBlocks, " are possible");
    }
    tiling_.bands = Divisor::of(bands);
    tiling_.strips = Divisor::of(strips);
    tiling_.pieces_down = Divisor::of(down);
    tiling_.pieces_across = Divisor::of(across);
  }

  void choose_threads() {
    const int across = tiling_.width / tiling_.pack;
    const int packs = tiling_.height * across;
    const std::int64_t wanted = ceil_div(packs, packs_per_thread_);
    int team = 0;
    if (tiling_.side_by_side) {
      // A thread keeps to one column of packs, so threads come in whole lines.
      const std::int64_t lines = std::min<std::int64_t>(ceil_div(wanted, across), kMaxSideBySideThreads / across);
      team = tiling_.threads = static_cast<int>(round_up(lines * across, kWarp));
    } else if (wanted > kWarp) {
      team = tiling_.threads = static_cast<int>(std::min<std::int64_t>(round_up(wanted, kWarp), kMaxThreads));
    } else {
      const int coalesced = std::min({packs, kWarp, kCacheLineBytes / (tiling_.pack * bytes_)});
      team = power_of_two_from(std::max<std::int64_t>(wanted, coalesced));
      tiling_.threads = kSharedBlockThreads;
    }
    tiling_.team = Divisor::of(team);
    tiling_.teams = tiling_.threads / team;
    const int spare = std::clamp(tiling_.threads / tiling_.sets, 1, kWarp);
    tiling_.set_team = tiling_.side_by_side ? power_of_two_from(spare + 1) / 2 : team;
  }

  void lay_out_shared_memory() {
    const std::int64_t elements = std::int64_t{tiling_.teams} * tiling_.height * tiling_.width;
    const int moments = tiling_.side_by_side ? std::max(tiling_.threads, tiling_.width) : tiling_.threads / kWarp;
    const int scaling_bytes = tiling_.side_by_side ? 3 * tiling_.width * std::max(bytes_, 4) : 0;
    const std::int64_t moments_bytes = request_.measures ? moments * static_cast<int>(sizeof(Moments)) : 0;
    tiling_.moments_at = static_cast<int>(round_up(elements * bytes_, kPackBytes));
    tiling_.scaling_at = tiling_.moments_at + static_cast<int>(round_up(moments_bytes, kPackBytes));
    tiling_.shared_bytes = tiling_.scaling_at + scaling_bytes;
  }

  const TilingRequest& request_;
  const View& view_;
  int bytes_;
  std::int64_t largest_tile_;  // in elements
  std::int64_t piece_ = 0;     // elements in a tile of a set that is cut
  std::int64_t packs_per_thread_ = 0;
  Tiling tiling_{};
};

}  // namespace

Tiling plan_tiling(const TilingRequest& request) { return Planner(request).plan(); }

}  // namespace ortnorm::cuda
