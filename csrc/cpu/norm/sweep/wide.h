// The sweeps for rows of at least a vector. See loops.h.
#pragma once

#include "cpu/norm/statistics/run.h"
#include "cpu/norm/sweep/rows.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// Up to this width the processor overlaps the sums and the writes by itself, and four rows share the work at their
// ends.
constexpr Index kBriefRow = 16 * kLanes<float>;

// Shorter runs of a long row are left to the maps.
constexpr Index kLeastRun = 8 * kLanes<float>;

// Rows of up to kMaxRow, a tile at a time.
template <class T, Weighting How, bool Adds, int Rows>
__attribute__((noinline)) Swept sweep_short(const Sweep& given, const Spread& given_spread) {
  constexpr Index kStep = kLanes<T>;
  constexpr Index kMost = 64;
  const Sweep sweep = given;  // copies, which the stores below cannot alias
  const Spread spread = given_spread;
  const Inverse<float> inverse(spread);
  const Index width = sweep.width;
  if (width < kStep || (Rows == kWays && width > kBriefRow)) __builtin_unreachable();
  const Index total = sweep.rows / Rows * Rows;
  const Index fitting = (8 << 10) / (width * Index{sizeof(T)}) / Rows * Rows;
  const Index height = fitting < Rows ? Rows : least(fitting, kMost);
  alignas(64) float first[kMost + 4] = {};
  alignas(64) float second[kMost + 4] = {};
  alignas(64) float gain[kMost];
  alignas(64) float offset[kMost];
  Swept swept{0, 0};
  const auto writer = [&](Index row) ORTNORM_LAMBDA {
    return RowWriter<T, How, false, Rows>(sweep, swept.written + row, {nullptr, gain + row, offset + row});
  };
  const auto sum = [&](Index row, auto meanwhile) ORTNORM_LAMBDA {
    RowReader<T, Adds> readers[Rows];
    unrolled<Rows>([&](auto i) ORTNORM_LAMBDA { readers[i] = {sweep, swept.staged + row + i}; });
    const Index steps = width / kStep;
    const auto read = [&](int way, Index step) ORTNORM_LAMBDA { return readers[way](step * kStep); };
    // The processor does not foresee reads that take turns between short rows.
    const T* written = displaced(static_cast<const T*>(sweep.y),
                                 kReadAhead + (swept.staged + row - height) * width * Index{sizeof(T)});
    Index fetched = 0;
    Sums<Floats> sums = sum_ways<Floats, Rows>(steps, read, [&]() ORTNORM_LAMBDA {
      meanwhile();
      if (!sweep.fetch) return;
      readers[0].template fetch<Rows>(fetched, Near{});
      if constexpr (!Adds) prefetch_vectors<Rows>(written, fetched);
      fetched += Rows * kStep;
    });
    if (steps * kStep < width) {
      unrolled<Rows>([&](auto i) ORTNORM_LAMBDA {
        sum_epilogue(sums, i, readers[i].stage(steps * kStep, width), steps * kStep, width, 0);
      });
    }
    const auto save = [&](float* to, const Floats* ways) ORTNORM_LAMBDA {
      const auto quad = totals<float>(ways);
      __builtin_memcpy(to + row, &quad, sizeof(quad));
    };
    if constexpr (How != Weighting::kScale) save(first, sums.first);
    save(second, sums.second);
  };
  while (swept.written < total) {
    const Index ready = swept.staged - swept.written;
    const Index next = least(height, total - swept.staged);
    Index row = 0;
    for (; row < least(ready, next); row += Rows) {
      row = opaque(row);
      if constexpr (Rows == kWays) {
        sum(row, Idle{});
        writer(row).finish();
      } else {
        auto rows = writer(row);
        sum(row, [&]() ORTNORM_LAMBDA { rows.turn(); });
      }
    }
    for (; row < ready; row += Rows) writer(row).finish();
    for (; row < next; row += Rows) sum(row, Idle{});
    swept = {swept.staged, swept.staged + next};
    decltype(Floats{} < Floats{}) failed{};
    for (row = 0; row < next; row += kStep) {
      Estimate<Floats> estimate;
      estimate.update(load(first + row), load(second + row), static_cast<float>(width), spread);
      const Floats inv_std = inverse(estimate.variance);
      failed |= ~ordinary_lanes(inv_std) & first_lanes<float>(next - row);
      if constexpr (How == Weighting::kByRun) {
        const auto weights = [&](const float* all) ORTNORM_LAMBDA {
          const float* from = all + swept.written + row;
          return next - row < kStep ? load_part(from, next - row) : load(from);
        };
        const Floats scaled = inv_std * weights(sweep.scale);
        store(gain + row, scaled);
        store(offset + row, weights(sweep.bias) - estimate.rest * scaled);
      } else {
        store(gain + row, inv_std);
        store(offset + row, -estimate.rest * inv_std);
      }
    }
    if (any(failed)) break;
  }
  return swept;
}

// Longer rows are summed one after the other. Four are written abreast if they share their weights.
template <class T, Weighting How, bool Adds>
__attribute__((noinline)) Swept sweep_long(const Sweep& given, const Spread& spread) {
  const Sweep sweep = given;  // a copy, which the stores below cannot alias
  constexpr int kRows = How == Weighting::kByRun ? 1 : kWays;
  const Index total = sweep.rows / kRows * kRows;
  // AMD's processors follow one stream of floats in, and one out, faster by themselves.
  const bool fetches = sweep.fetch && (kIsIntel || kRows > 1 || sizeof(T) == 2);
  float center[kRows] = {};
  float offset[kRows] = {};
  float gain[kRows] = {};
  const Statistics<float> statistics{center, offset, gain};
  Swept swept{0, 0};
  bool plain = true;
  const auto sum = [&]([[maybe_unused]] auto fetch_output, auto meanwhile) ORTNORM_LAMBDA {
    for (int i = 0; i < kRows; ++i) {
      const RowReader<T, Adds> reader(sweep, swept.staged++);
      const Moments moments = merged_blocks(sweep.width, [&](Index begin, Index count) ORTNORM_LAMBDA {
        const T* row = reader.stage(begin + count - count % (kWays * kLanes<T>), begin + count);
        Index fetched = begin;
        const Pair<float> sums = sum_run<false>(
            row + begin, count, 0.0F, [&](Index at) ORTNORM_LAMBDA { return reader(begin + at); },
            [&]() ORTNORM_LAMBDA {
              if (fetches) {
                with_best_level(kRows > 1 && sweep.distant, [&](auto level) ORTNORM_LAMBDA {
                  reader.template fetch<kWays>(fetched, level);
                  if constexpr (!Adds) fetch_output(level);
                });
              }
              fetched += kWays * kLanes<T>;
              meanwhile();
            });
        Moments block{};
        plain &= settle(Pair<float>{How == Weighting::kScale ? 0 : sums.first, sums.second}, count, 0.0F, spread,
                        block) == Fit::kGood;
        return block;
      });
      put(statistics, i, moments, spread);
      if constexpr (How != Weighting::kByRun) offset[i] *= -gain[i];
      plain &= any(ordinary_lanes(splat(gain[i])));
    }
  };
  if (total > 0) sum([](auto) ORTNORM_LAMBDA {}, Idle{});
  for (; plain && swept.written < total; swept.written += kRows) {
    auto rows = [&]() ORTNORM_LAMBDA {
      if constexpr (How == Weighting::kByRun) {
        return RunWriter<T>(sweep, swept.written, statistics);
      } else {
        return RowWriter<T, How, true, kRows>(sweep, swept.written, {center, gain, offset});
      }
    }();
    if (swept.staged < total) {
      sum([&](auto level) ORTNORM_LAMBDA { rows.fetch(level); }, [&]() ORTNORM_LAMBDA { rows.turn(); });
    }
    rows.finish();
  }
  return swept;
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
