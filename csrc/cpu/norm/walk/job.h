// What the walks over a tensor share. C is the compute type.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "cpu/norm/hook.h"
#include "cpu/norm/rescue.h"
#include "cpu/norm/source.h"
#include "cpu/norm/statistics/spread.h"
#include "cpu/runtime/convert.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/scratch.h"
#include "ops/norm/plan.h"

namespace ortnorm::cpu {

// What is read for its statistics and then again to be written stays in the first-level cache at this size.
inline constexpr std::int64_t kTileBytes = 16 << 10;
// An output this large would only push its own input out of the last-level cache.
inline constexpr std::int64_t kStreamBytes = 16 << 20;

// Three arrays of coefficients, which serve as Statistics or as an Affine.
template <class C>
class Coefficients {
 public:
  explicit Coefficients(std::int64_t count) : pitch_(ceil_div(count, 16) * 16), scratch_(3 * pitch_) {}

  Statistics<C> statistics(std::int64_t at = 0) { return {array(0) + at, array(1) + at, array(2) + at}; }
  Affine<C> affine(std::int64_t at = 0) { return {array(0) + at, array(1) + at, array(2) + at}; }
  C* center() { return array(0); }
  C* gain() { return array(1); }
  C* offset() { return array(2); }

  // Entry `at` of the affine map for ((x - center) - rest) * inv_std * scale + bias. The mean is subtracted before
  // anything is scaled; folding it into the offset would cost as many digits as it has above the spread.
  void set(std::int64_t at, C center, C rest, C inv_std, C scale, C bias) {
    array(0)[at] = center;
    array(1)[at] = inv_std * scale;
    array(2)[at] = bias - rest * (inv_std * scale);
  }

  // The same for `count` entries in a row. `bias` may be null.
  void set(std::int64_t at, std::int64_t count, Statistics<C> statistics, const C* scale, const C* bias) {
    C* __restrict gains = array(1) + at;
    C* __restrict offsets = array(2) + at;
    std::copy_n(statistics.center, count, array(0) + at);
    for (std::int64_t i = 0; i < count; ++i) gains[i] = statistics.inv_std[i] * scale[i];
    for (std::int64_t i = 0; i < count; ++i) offsets[i] = (bias ? bias[i] : C{0}) - statistics.rest[i] * gains[i];
  }

  // The same for `count` entries of one set.
  void share(std::int64_t at, std::int64_t count, Statistics<C> statistics, const C* scale, const C* bias) {
    C* __restrict gains = array(1) + at;
    C* __restrict offsets = array(2) + at;
    const C rest = *statistics.rest;
    const C inv_std = *statistics.inv_std;
    std::fill_n(array(0) + at, count, C{*statistics.center});
    for (std::int64_t i = 0; i < count; ++i) gains[i] = inv_std * scale[i];
    for (std::int64_t i = 0; i < count; ++i) offsets[i] = (bias ? bias[i] : C{0}) - rest * gains[i];
  }

 private:
  C* array(int index) { return data_ + index * pitch_; }

  std::int64_t pitch_;
  Scratch<C, 6144> scratch_;
  C* data_ = scratch_.data();
};

template <class C>
Affine<C> operator+(Affine<C> affine, std::int64_t by) {
  return {affine.center + by, affine.gain + by, affine.offset + by};
}

template <class C>
struct Job {
  Job(const NormPlan& its_plan, Hooks its_hooks, const Outputs& its_outputs, const Isa& its_isa, const Pool& its_pool)
      : plan(its_plan), hooks(its_hooks), outputs(its_outputs), isa(its_isa), pool(its_pool) {}

  const NormPlan& plan;
  const Hooks hooks;
  const Outputs& outputs;
  const Isa& isa;
  const Pool& pool;
  const Kernels<C>& kernels = loops_for<Kernels, C>(isa, plan.in.x.type);
  const Source source{plan, outputs, isa, hooks.head};
  const Rescue rescue{plan, source};
  const Spread spread = spread_of(plan);
  const std::int64_t element = size_of(plan.in.x.type);
  const bool stream = plan.shape.count() * element >= kStreamBytes && hooks.epilogue == nullptr;
  // Whether the loops write Y themselves. An epilogue then goes over it again, which must not round twice.
  const bool direct = plan.y_type == plan.in.x.type && (hooks.epilogue == nullptr || plan.y_type == kTypeOf<C>);

  void put(Statistics<C> out, const Moments& moments) const {
    put_moments(out, moments, spread);
    forget_means(plan, out, 1);
  }

  // Calls f(pool, first sample, sample count). Threads share a large sample, and take small ones whole.
  template <class F>
  void for_samples(std::int64_t bytes, const F& f) const {
    if (bytes > (1 << 20) || (bytes > (128 << 10) && plan.outer < 16)) return f(pool, 0, plan.outer);
    pool.for_ranges(plan.outer, bytes, [&](std::int64_t first, std::int64_t count) { f(Pool{}, first, count); });
  }

  // Has map(kernels, tile, target) write the tile's results to Y from index `begin` on.
  template <class Map>
  void write(const Tile& tile, std::int64_t begin, std::int64_t ahead, const Map& map) const {
    const Config& config = plan.config;
    const bool dense = tile.width == tile.stride || tile.rows == 1;
    const std::int64_t runs = dense ? 1 : tile.rows;
    const std::int64_t length = dense ? tile.rows * tile.width : tile.width;
    const auto y = [&](std::int64_t run) {
      return advance(outputs[Out::kY], (begin + run * tile.stride) * (direct ? element : size_of(plan.y_type)));
    };
    if (direct) {
      map(kernels, tile,
          Target{y(0), config.activation, config.alpha, spread.centered, stream, ahead, source.origin(),
                 stream && streams_backwards(tile.x, y(0))});
      for (std::int64_t run = 0; hooks.epilogue != nullptr && run < runs; ++run) {
        hooks.epilogue->apply(y(run), begin + run * tile.stride, length, y(run));
      }
      return;
    }
    Scratch<C, kTileBytes> scratch(tile.rows * tile.width);
    C* wide = scratch.data();
    const bool converts = !dense || plan.in.x.type != kTypeOf<C>;
    for (std::int64_t run = 0; converts && run < runs; ++run) {
      read_as(isa, advance(tile.x, run * tile.stride * element), plan.in.x.type, wide + run * length, length);
    }
    map(loops_for<Kernels, C>(isa, kTypeOf<C>), Tile{converts ? wide : tile.x, tile.rows, tile.width, tile.width},
        Target{wide, config.activation, config.alpha, spread.centered, false, 0});
    for (std::int64_t run = 0; run < runs; ++run) {
      if (hooks.epilogue == nullptr) {
        write_as(isa, wide + run * length, y(run), plan.y_type, length);
      } else {
        hooks.epilogue->apply(wide + run * length, begin + run * tile.stride, length, y(run));
      }
    }
  }

  // Calls f(part, its first row, its first column). Where results pass through more than one loop, the parts stay in
  // the first-level cache.
  template <class F>
  void for_parts(const Tile& tile, const F& f) const {
    if (direct && hooks.epilogue == nullptr) return f(tile, 0, 0);
    constexpr std::int64_t kMost = kTileBytes / 2 / sizeof(C);
    const std::int64_t height = std::max<std::int64_t>(kMost / tile.width, 1);
    const std::int64_t width = ceil_div(tile.width, ceil_div(tile.width, kMost));
    for (std::int64_t row = 0; row < tile.rows; row += height) {
      for (std::int64_t column = 0; column < tile.width; column += width) {
        f(Tile{advance(tile.x, (row * tile.stride + column) * element), std::min(height, tile.rows - row),
               std::min(width, tile.width - column), tile.stride},
          row, column);
      }
    }
  }

  void map_rows(const Tile& tile, std::int64_t begin, std::int64_t ahead, Affine<C> affine) const {
    for_parts(tile, [&](const Tile& part, std::int64_t row, std::int64_t column) {
      write(part, begin + row * tile.stride + column, ahead,
            [&](const Kernels<C>& k, const Tile& in, const Target& out) { k.map_rows(in, out, affine + row); });
    });
  }

  void map_columns(const Tile& tile, std::int64_t begin, std::int64_t ahead, Affine<C> affine) const {
    for_parts(tile, [&](const Tile& part, std::int64_t row, std::int64_t column) {
      write(part, begin + row * tile.stride + column, ahead,
            [&](const Kernels<C>& k, const Tile& in, const Target& out) { k.map_columns(in, out, affine + column); });
    });
  }

  // For the sets [first, first + count), between their statistics and their results: keeps those that need rescue, and
  // writes LayerNorm's Mean and InvStdDev.
  void report(Statistics<C> statistics, std::int64_t first, std::int64_t count) const {
    forget_means(plan, statistics, count);
    int ordinary = 1;
    for (std::int64_t i = 0; i < count; ++i) ordinary &= static_cast<int>(is_ordinary(statistics.inv_std[i]));
    for (std::int64_t i = 0; ordinary == 0 && i < count; ++i) {
      if (!is_ordinary(statistics.inv_std[i])) rescue.keep_measured(first + i);
    }
    const DType type = plan.config.stash_type;
    if (void* out = outputs[Out::kInvStdDev]) {
      write_as(isa, statistics.inv_std, advance(out, first * size_of(type)), type, count);
    }
    if (void* out = outputs[Out::kMean]) {
      Scratch<C> mean(count);
      for (std::int64_t i = 0; i < count; ++i) mean[i] = statistics.center[i] + statistics.rest[i];
      write_as(isa, mean.data(), advance(out, first * size_of(type)), type, count);
    }
  }
};

// The walks. Each is instantiated for float and double.

// Each set is contiguous: layer and RMS norms over the last axes, group and instance norms with channels first.
template <class C>
void walk_contiguous(const Job<C>& job);

// Each set runs across rows: layer and RMS norms over one inner axis.
template <class C>
void walk_across(const Job<C>& job);

// Group and instance norms with channels last.
template <class C>
void walk_interleaved(const Job<C>& job);

template <class C>
void walk_batch(const Job<C>& job);

template <class C>
void walk_response(const Job<C>& job);

}  // namespace ortnorm::cpu
