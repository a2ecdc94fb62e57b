#include "cuda/norm/tiling.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/tensor.h"
#include "cuda/runtime/launch.h"

namespace ortnorm::cuda {
namespace {

// These follow from an H100's 132 multiprocessors with 227 KB of shared memory each.
constexpr std::int64_t kBusyBlocks = 128;
constexpr std::int64_t kBusyThreads = kBusyBlocks * 512;
constexpr int kLargestTileBytes = 96 * 1024;  // two to a multiprocessor: one loads while the other computes
constexpr int kSmallTileBytes = 32 * 1024;    // done sooner by one block than a second launch would start
constexpr int kPieceThreads = 256;
constexpr int kTeamThreads = 512;         // at most
constexpr int kSharedBlockThreads = 128;  // of a block whose teams are no larger than a warp

constexpr int kCacheLineBytes = 128;
constexpr int kMaxColumns = kMaxSideBySideThreads;  // of a tile with sets side by side
constexpr int kMomentsBytes = sizeof(Moments);
// Room for all that shared memory holds beside the tiles.
constexpr int kBesideOneSet = kMaxThreads / kWarp * (kTries * kSumsBytes + kMomentsBytes) + kPackBytes;
constexpr int kBesideColumns = kMaxColumns * (kPackBytes / 2 * kSumsBytes + kSpreadBytes + 3 * 4) + kPackBytes;

std::int64_t round_up(std::int64_t size, std::int64_t unit) { return ceil_div(size, unit) * unit; }

int power_of_two_from(std::int64_t least) {
  int power = 1;
  while (power < least) power *= 2;
  return power;
}

// Threads that divide a warp, or fill some.
int whole_lanes(std::int64_t least) {
  return least > kWarp ? static_cast<int>(round_up(least, kWarp)) : power_of_two_from(least);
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
      : request_(request), view_(request.view), bytes_(request.element_bytes) {}

  Tiling plan() {
    choose_pack();
    choose_sizes();
    choose_strips();
    choose_tile();
    choose_walk();
    choose_threads();
    lay_out_shared_memory();
    return tiling_;
  }

 private:
  void choose_pack() {
    const int wide = kPackBytes / bytes_;
    const bool sets_allow = view_.set_width % wide == 0 || std::lcm(view_.set_width, wide) <= kMaxColumns;
    tiling_.pack = request_.packable && view_.width % wide == 0 && sets_allow ? wide : 1;
    const bool narrow = view_.set_width % tiling_.pack != 0 || view_.set_width * bytes_ < kCacheLineBytes;
    tiling_.side_by_side = narrow && view_.set_width < view_.width;
  }

  void choose_sizes() {
    const int room = request_.shared_limit - (tiling_.side_by_side ? kBesideColumns : kBesideOneSet);
    largest_tile_ = std::min(kLargestTileBytes, room) / bytes_;
    // A thread's share spreads its fixed costs, unless that would leave the chip short of threads.
    const std::int64_t packs = view_.planes * view_.lines * view_.width / tiling_.pack;
    packs_per_thread_ = std::clamp<std::int64_t>(packs / kBusyThreads, 2, tiling_.pack > 1 ? 8 : 16);
    // Smaller pieces would cost more in partials than they gain in blocks.
    piece_ = std::min(kPieceThreads * std::max<std::int64_t>(packs_per_thread_, 4) * tiling_.pack, largest_tile_);
  }

  void choose_strips() {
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

  // Threads keep to a line where lines are channels, and to a column where columns are, so that each meets few
  // parameters.
  void choose_walk() {
    const int across = tiling_.width / tiling_.pack;
    const int height = tiling_.height;
    const int most = tiling_.side_by_side ? kMaxSideBySideThreads : kTeamThreads;
    const int segment =
        std::min(across, (height == 1 ? kCacheLineBytes : kCacheLineBytes / 2) / (tiling_.pack * bytes_));
    const bool keeps_line = tiling_.strip_width == view_.width && height * whole_lanes(segment) <= most;
    if (!tiling_.side_by_side && (keeps_line || across > most)) {
      int columns = whole_lanes(std::max<std::int64_t>(ceil_div(across, packs_per_thread_), segment));
      while (columns > 1 && columns * height > most) columns -= columns > kWarp ? kWarp : columns / 2;
      tiling_.columns = Divisor::of(columns);
      tiling_.rows = height;
      tiling_.position_step = columns * tiling_.pack;
      tiling_.slot_step = columns;
    } else {
      tiling_.columns = Divisor::of(across);
      tiling_.rows = static_cast<int>(std::min<std::int64_t>(ceil_div(height, packs_per_thread_), most / across));
      tiling_.line_step = tiling_.rows;
      tiling_.slot_step = tiling_.rows * across;
    }
  }

  void choose_threads() {
    const int busy = tiling_.rows * static_cast<int>(tiling_.columns.value);
    const int team = tiling_.side_by_side ? static_cast<int>(round_up(busy, kWarp)) : whole_lanes(busy);
    tiling_.threads = tiling_.side_by_side || team > kWarp ? team : kSharedBlockThreads;
    tiling_.team = Divisor::of(team);
    tiling_.teams = tiling_.threads / team;
    tiling_.set_width = Divisor::of(tiling_.side_by_side ? view_.set_width : 1);
    const int set_team = std::min(tiling_.side_by_side ? tiling_.threads / tiling_.sets : team, kWarp);
    while (2 << tiling_.set_team_bits <= set_team) ++tiling_.set_team_bits;
  }

  void lay_out_shared_memory() {
    int used = 0;
    const auto take = [&](std::int64_t count, int bytes) {
      return std::exchange(used, used + static_cast<int>(round_up(count * bytes, kPackBytes)));
    };
    take(std::int64_t{tiling_.teams} * tiling_.height * tiling_.width, bytes_);
    const int measures = request_.measures ? 1 : 0;
    if (tiling_.side_by_side) {
      const int sums = tiling_.rows * tiling_.width * kSumsBytes;
      const int moments = std::max(tiling_.threads, tiling_.width) * kMomentsBytes;
      tiling_.sums_at = tiling_.moments_at = take(measures, std::max(sums, moments));
      tiling_.spreads_at = take(measures, tiling_.sets * kSpreadBytes);
      tiling_.scaling_at = take(tiling_.width, 3 * std::max(bytes_, 4));
    } else {
      tiling_.sums_at = take(measures, tiling_.threads / kWarp * kTries * kSumsBytes);
      tiling_.moments_at = take(measures, tiling_.threads / kWarp * kMomentsBytes);
    }
    tiling_.shared_bytes = used;
  }

  const TilingRequest& request_;
  const View& view_;
  int bytes_;
  std::int64_t largest_tile_ = 0;  // in elements
  std::int64_t piece_ = 0;         // elements in a tile of a set that is cut
  std::int64_t packs_per_thread_ = 0;
  Tiling tiling_{};
};

}  // namespace

Tiling plan_tiling(const TilingRequest& request) { return Planner(request).plan(); }

}  // namespace ortnorm::cuda
