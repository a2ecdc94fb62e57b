// Norms whose sets are contiguous. GroupNorm is one: a LayerNorm over the last two axes of
// [samples, groups, channels per group, spatial] whose weights do not vary along the last.
#include <algorithm>

#include "core/broadcast.h"
#include "cpu/norm/maps/table.h"
#include "cpu/norm/sweep/sweeper.h"
#include "cpu/norm/walk/job.h"

namespace ortnorm::cpu {
namespace {

constexpr std::int64_t kMaxSets = 256;  // in one tile
// Long rows are weighed this many columns at a time, so that their weights stay in the first-level cache.
constexpr std::int64_t kStrip = 1024;

struct Layout {
  std::int64_t sets;
  std::int64_t length;  // of a set
  std::int64_t run;     // this many elements in a row share their weights; 1 if each has its own
  Dims table;
  Broadcast<1> table_row;  // of each set
};

Layout lay_out(const NormPlan& plan) {
  Dims frame = plan.frame;
  Layout layout;
  layout.table = joint_shape(plan);
  int axis = plan.axis;
  if (plan.by_channel()) {
    frame = {frame[0], frame[1], frame[2], plan.spatial()};
    layout.table = {layout.table[0], layout.table[1], layout.table[2], 1};
    axis = 2;
  }
  int constant = frame.rank();  // the weights do not vary from this axis on
  while (constant > axis && layout.table[constant - 1] == 1) --constant;
  if (constant > axis && frame.count(constant, frame.rank()) < kMinRun) constant = frame.rank();
  for (int index = axis; index < constant; ++index) layout.table[index] = frame[index];
  layout.sets = frame.count(0, axis);
  layout.length = frame.count(axis, frame.rank());
  layout.run = frame.count(constant, frame.rank());
  const Dims rows = layout.table.slice(0, axis);
  layout.table_row = Broadcast<1>::of(frame.slice(0, axis), {&rows});
  return layout;
}

template <class C>
class Walk {
 public:
  explicit Walk(const Job<C>& job) : job_(job) {}

  void run() const {
    const std::int64_t bytes = length_ * job_.element;
    // Splitting costs a second hand-off, which pays once a set outgrows a core's cache or there are few to share out.
    if (bytes > (1 << 20) || (bytes > (64 << 10) && layout_.sets < 16 && layout_.sets * bytes > (256 << 10))) {
      const std::int64_t wave = std::max<std::int64_t>((4 << 20) / bytes, 1);
      for (std::int64_t set = 0; set < layout_.sets; set += wave) split(set, std::min(wave, layout_.sets - set));
    } else if (!sweep()) {
      job_.pool.for_ranges(layout_.sets, bytes, [&](std::int64_t first, std::int64_t count) { whole(first, count); });
    }
  }

 private:
  // False if these sets cannot be swept.
  bool sweep() const {
    if constexpr (std::is_same_v<C, float>) {
      // Neighbouring sets must share their weights along the row, or each have their own for its runs.
      const bool fits = layout_.table_row.step(0) == (layout_.run > 1 ? 1 : 0);
      const std::int64_t most = job_.pool.items_per_span(layout_.sets, length_ * job_.element);
      const std::int64_t together = layout_.run > 1 && length_ > kMaxRow ? 1 : Sweeper::kRows;
      if (!fits || length_ == 1 || std::min(most, layout_.table_row.sizes[0]) < 2 * together) return false;
      const Sweeper sweeper(job_, table_, layout_.table.count(), length_, layout_.run);
      if (!sweeper) return false;
      const std::int64_t size = ceil_div(most, together) * together;
      job_.pool.for_each(ceil_div(layout_.sets, size), [&](std::int64_t task) {
        const std::int64_t first = task * size;
        layout_.table_row.for_each_run(first, std::min(size, layout_.sets - first),
                                       [&](std::int64_t done, std::int64_t count, const auto&) {
                                         sweep(sweeper, first + done, first + done + count);
                                       });
      });
      return true;
    }
    return false;
  }

  void sweep(const Sweeper& sweeper, std::int64_t set, std::int64_t end) const {
    // Sets that are not plain tend to come together, so a stretch is done the long way before the next try.
    const std::int64_t stretch = 8 * kTileBytes / (length_ * job_.element) + Sweeper::kRows;
    while (set < end) {
      const Swept swept = sweeper.run(set, end - set, layout_.table_row.offset(0, set) * row_size_);
      const std::int64_t staged = set + swept.staged;
      set += swept.written;
      const std::int64_t count = std::min(end - set, std::max(staged - set, stretch));
      whole(set, count, staged);
      set += count;
    }
  }

  // A few sets at a time: their statistics, then their results while the next few are prefetched. Those before set
  // `staged` are staged already.
  void whole(std::int64_t first, std::int64_t count, std::int64_t staged = 0) const {
    const std::int64_t bytes = length_ * job_.element;
    const bool alone = length_ > kMaxRow && (layout_.run > 1 || bytes > 2 * kTileBytes);
    const std::int64_t most = alone ? 1 : std::clamp<std::int64_t>(kTileBytes / bytes & ~3, 4, kMaxSets);
    Coefficients<C> scratch(most);
    const Statistics<C> statistics = scratch.statistics();
    for (std::int64_t set = first; set < first + count;) {
      const std::int64_t unbroken = std::max<std::int64_t>(job_.source.extent(set * length_) / length_, 1);
      const std::int64_t sets = std::min({most, first + count - set, set < staged ? staged - set : unbroken});
      const Region region = Region::dense(set * length_, sets, length_);
      const Tile tile = set < staged ? job_.source.view(region) : job_.source.stage(region);
      job_.kernels.row_statistics(tile, job_.spread, statistics);
      job_.report(statistics, set, sets);
      write(tile, set, 0, statistics, set + sets < layout_.sets ? sets * bytes : 0);
      set += sets;
    }
  }

  // Sets cut into pieces: the moments of all pieces, then the results of all pieces.
  void split(std::int64_t first, std::int64_t count) const {
    const std::int64_t size = ceil_div(Pool::items_per_task(count * length_, job_.element), 64) * 64;
    const std::int64_t pieces = ceil_div(length_, size);
    const auto region = [&](std::int64_t task) {
      const std::int64_t begin = task % pieces * size;
      return Region::dense((first + task / pieces) * length_ + begin, 1, std::min(size, length_ - begin));
    };
    Scratch<Moments> moments(count * pieces);
    job_.pool.for_each(count * pieces, [&](std::int64_t task) {
      const Tile tile = job_.source.stage(region(task));
      moments[task] = job_.kernels.moments(tile.x, tile.width, job_.spread);
    });
    Coefficients<C> scratch(count);
    for (std::int64_t set = 0; set < count; ++set) {
      Moments all = moments[set * pieces];
      for (std::int64_t piece = 1; piece < pieces; ++piece) all.merge(moments[set * pieces + piece]);
      job_.put(scratch.statistics(set), all);
    }
    job_.report(scratch.statistics(), first, count);
    job_.pool.for_each(count * pieces, [&](std::int64_t task) {
      const std::int64_t set = task / pieces;
      write(job_.source.view(region(task)), first + set, task % pieces * size, scratch.statistics(set), 2048);
    });
  }

  // The tile holds whole sets from `set` on, or one piece of it that starts at its element `begin`.
  void write(const Tile& tile, std::int64_t set, std::int64_t begin, Statistics<C> statistics,
             std::int64_t ahead) const {
    if (layout_.run == 1 && length_ > 1) return weigh(tile, set, begin, statistics, ahead);
    const std::int64_t run = layout_.run;
    Coefficients<C> scratch(kMaxSets);
    if (tile.width == length_ && tile.rows * row_size_ <= kMaxSets) {
      set_runs(scratch, set, tile.rows, statistics);
      return job_.map_rows({tile.x, tile.rows * row_size_, run, run}, set * length_, ahead, scratch.affine());
    }
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      const std::int64_t weights = layout_.table_row.offset(0, set + row) * row_size_;
      for (std::int64_t done = 0; done < tile.width;) {
        const std::int64_t at = begin + done;
        const std::int64_t width = std::min(run - at % run, tile.width - done);
        const std::int64_t runs = width < run ? 1 : std::min((tile.width - done) / run, kMaxSets);
        for (std::int64_t i = 0; i < runs; ++i) set_run(scratch, i, statistics, row, weights + at / run + i);
        const void* x = advance(tile.x, (row * length_ + done) * job_.element);
        job_.map_rows({x, runs, width, width}, (set + row) * length_ + at, ahead, scratch.affine());
        done += runs * width;
      }
    }
  }

  void set_run(Coefficients<C>& scratch, std::int64_t at, Statistics<C> statistics, std::int64_t set,
               std::int64_t weight) const {
    scratch.set(at, statistics.center[set], statistics.rest[set], statistics.inv_std[set], table_.scale()[weight],
                table_.bias() ? table_.bias()[weight] : C{0});
  }

  // The coefficients of every run of `sets` whole sets.
  void set_runs(Coefficients<C>& scratch, std::int64_t first, std::int64_t sets, Statistics<C> statistics) const {
    const std::int64_t step = layout_.table_row.step(0);
    layout_.table_row.for_each_run(first, sets, [&](std::int64_t done, std::int64_t count, const auto& at) {
      if (row_size_ == 1 && step == 1) {
        const C* bias = table_.bias() ? table_.bias() + at[0] : nullptr;
        return scratch.set(done, count, statistics + done, table_.scale() + at[0], bias);
      }
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t weights = (at[0] + i * step) * row_size_;
        scratch.share((done + i) * row_size_, row_size_, statistics + (done + i), table_.scale() + weights,
                      table_.bias() ? table_.bias() + weights : nullptr);
      }
    });
  }

  void weigh(const Tile& tile, std::int64_t set, std::int64_t begin, Statistics<C> statistics,
             std::int64_t ahead) const {
    if (tile.rows > 1 && tile.width > kMaxRow) {
      for (std::int64_t column = 0; column < tile.width; column += kStrip) {
        const Tile strip{advance(tile.x, column * job_.element), tile.rows, std::min(kStrip, tile.width - column),
                         tile.stride};
        weigh(strip, set, begin + column, statistics, ahead);
      }
      return;
    }
    layout_.table_row.for_each_run(set, tile.rows, [&](std::int64_t done, std::int64_t rows, const auto& at) {
      const std::int64_t weight = at[0] * length_ + begin;
      const Weights<C> weights{table_.scale() + weight, table_.bias() ? table_.bias() + weight : nullptr,
                               layout_.table_row.step(0) * length_};
      job_.write({advance(tile.x, done * length_ * job_.element), rows, tile.width, tile.stride},
                 (set + done) * length_ + begin, ahead, [&](const Kernels<C>& k, const Tile& in, const Target& out) {
                   k.weigh_rows(in, out, statistics + done, weights);
                 });
    });
  }

  const Job<C>& job_;
  const Layout layout_ = lay_out(job_.plan);
  const std::int64_t length_ = layout_.length;
  const std::int64_t row_size_ = length_ / layout_.run;  // a set's entries in the table
  const Table<C> table_{job_.plan, job_.isa, layout_.table};
};

}  // namespace

template <class C>
void walk_contiguous(const Job<C>& job) {
  Walk<C>(job).run();
}

template void walk_contiguous(const Job<float>&);
template void walk_contiguous(const Job<double>&);

}  // namespace ortnorm::cpu
