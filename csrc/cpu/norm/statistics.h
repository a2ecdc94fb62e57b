// Means and variances in one read.
//
// A set is summed as d = x - center and d^2, in chains of at most kChain additions. The variance is then
// mean(d^2) - mean(d)^2, which loses digits when the center is far from the mean. The first center is 0, which suits
// most activations and saves the subtraction. If it proves too far off, the set, by now in the cache, is summed again
// around the mean just found. A set that still fails (squares out of range, NaN) is done element by element in double.
//
// A set's result depends on its own elements alone, never on its neighbours in a tile.
#pragma once

#include "cpu/norm/loops.h"
#include "cpu/simd/fill.h"

namespace ortnorm::cpu::ORTNORM_ISA {

constexpr Index kChain = 32;
constexpr int kWays = 4;      // independent chains in flight
constexpr int kAttempts = 4;  // centers tried; the third is exact even for a constant set

// Judges mean(d) and mean(d^2), as scalars or lane by lane.
template <class C>
struct Judge {
  explicit Judge(const Spread& spread) : floor(spread.exposed && sizeof(C) == 4 ? C{1e-25F} : C{-1}) {}

  // The subtraction may triple the rounding error and no more. False for NaN.
  template <class V>
  ORTNORM_INLINE auto centered_enough(V rest, V square) const {
    return rest * rest * C{1.5} <= square;
  }

  template <class V>
  ORTNORM_INLINE auto in_range(V square) const {
    return (square > floor) & (square < static_cast<C>(__builtin_inf()));
  }

  C floor;
};

template <class T>
ORTNORM_INLINE double element(const T* p) {
  return load_part(p, 1)[0];
}

template <class T>
__attribute__((noinline)) Moments careful_moments(const T* x, Index count, Index stride, const Spread& spread) {
  const auto n = static_cast<double>(count);
  double mean = 0;
  if (spread.centered) {
    const double first = element(x);
    for (Index i = 0; i < count; ++i) mean += element(x + i * stride) - first;
    mean = first + mean / n;
  }
  double squares = 0;
  for (Index i = 0; i < count; ++i) {
    const double d = element(x + i * stride) - mean;
    squares += d * d;
  }
  return {n, mean, squares};
}

template <class C>
ORTNORM_INLINE void put(Statistics<C> out, Index at, Moments moments, const Spread& spread) {
  out.center[at] = static_cast<C>(moments.mean);
  out.rest[at] = static_cast<C>(moments.mean - out.center[at]);
  // inverse_deviation, which this unit must not instantiate.
  const double plain = __builtin_sqrt(moments.squares / moments.count * spread.weight + spread.epsilon);
  const double deviation = (plain < spread.floor ? spread.floor : plain) + spread.outer_epsilon;
  out.inv_std[at] = static_cast<C>(deviation == 0 && spread.keeps_zero ? 1 : 1 / deviation);
}

template <class V>
struct Sums {
  V first[kWays];
  V second[kWays];
};

// For each of kWays ways, the sums of d and d^2 over d = term(way, step) for `steps` steps.
template <class V, class Term>
ORTNORM_INLINE Sums<V> sum_ways(Index steps, Term term) {
  const auto chain = [&](Index begin) ORTNORM_LAMBDA {
    Sums<V> sums{};
    const Index end = least(begin + kChain, steps);
    for (Index step = begin; step < end; ++step) {
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) {
        const V d = term(way, step);
        sums.first[way] += d;
        sums.second[way] = mul_add(d, d, sums.second[way]);
      }
    }
    return sums;
  };
  Sums<V> sums = chain(0);
  for (Index begin = kChain; begin < steps; begin += kChain) {
    const Sums<V> more = chain(begin);
#pragma GCC unroll 4
    for (int way = 0; way < kWays; ++way) {
      sums.first[way] += more.first[way];
      sums.second[way] += more.second[way];
    }
  }
  return sums;
}

// Adds the elements [begin, count) of a row, fewer than a vector, to one way.
template <class T, class V>
ORTNORM_INLINE void sum_tail(Sums<V>& sums, int way, const T* x, Index begin, Index count, Compute<T> center) {
  const Index left = count - begin;
  const V d = begin == 0 ? (first_lanes<T>(left) ? load_part(x, left) - center : V{})
                         : (first_lanes<T>(kLanes<T> - left) ? V{} : load(x + count - kLanes<T>) - center);
  sums.first[way] += d;
  sums.second[way] = mul_add(d, d, sums.second[way]);
}

// ---- One long run: the ways interleave ----

template <class C>
struct Pair {
  C first;
  C second;
};

template <bool Shifted, class T, class C = Compute<T>>
ORTNORM_INLINE Pair<C> sum_run(const T* x, Index count, C center) {
  using V = Vec<T>;
  constexpr Index kStep = kLanes<T>;
  const auto term = [=](Index at) ORTNORM_LAMBDA { return Shifted ? load(x + at) - center : load(x + at); };
  const Index steps = count / (kWays * kStep);
  Sums<V> sums =
      sum_ways<V>(steps, [=](int way, Index step) ORTNORM_LAMBDA { return term((step * kWays + way) * kStep); });
  Index at = steps * kWays * kStep;
  for (; at + kStep <= count; at += kStep) {
    sums.first[0] += term(at);
    sums.second[0] = mul_add(term(at), term(at), sums.second[0]);
  }
  if (at < count) sum_tail(sums, 1, x, at, count, center);
  const auto all = [](const V* v) ORTNORM_LAMBDA { return total<C>((v[0] + v[1]) + (v[2] + v[3])); };
  return {all(sums.first), all(sums.second)};
}

// `center` is the one to try first, and is left at the one that served.
template <class T, class C = Compute<T>>
ORTNORM_INLINE Moments block_moments(const T* x, Index count, const Spread& spread, C& center) {
  const Judge<C> judge(spread);
  const auto n = static_cast<double>(count);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Pair<C> sums = center == 0 ? sum_run<false>(x, count, center) : sum_run<true>(x, count, center);
    const double first = spread.centered ? sums.first : 0;
    const double rest = first / n;
    if (!judge.in_range(sums.second / n)) break;
    if (judge.centered_enough(rest, sums.second / n)) return {n, center + rest, sums.second - first * rest};
    center = static_cast<C>(center + rest);
  }
  center = 0;
  return careful_moments(x, count, 1, spread);
}

template <class T>
Moments moments(const void* data, Index count, const Spread& spread) {
  constexpr Index kBlock = 4096;
  const T* x = static_cast<const T*>(data);
  Compute<T> center = 0;
  Moments all{};
  for (Index at = 0; at < count; at += kBlock) {
    const Moments block = block_moments(x + at, least(kBlock, count - at), spread, center);
    if (at == 0) {
      all = block;
      continue;
    }
    // Moments::merge, which this unit must not instantiate.
    const double gap = block.mean - all.mean;
    const double share = block.count / (all.count + block.count);
    all = {all.count + block.count, all.mean + gap * share,
           all.squares + block.squares + gap * (gap * all.count * share)};
  }
  return all;
}

// ---- Many short sets: a way is a row, or a vector of columns ----

// Turns the variances in out.inv_std into what the name says. NaN there marks a set for careful_moments, whose
// elements are `along` apart; sets are `across` apart.
template <class T, class C = Compute<T>>
void finish(const T* x, Index sets, Index across, Index count, Index along, const Spread& spread, Statistics<C> out) {
  decltype(Vec<T>{} < Vec<T>{}) failed{};
  const auto weight = static_cast<C>(spread.weight);
  const auto epsilon = static_cast<C>(spread.epsilon);
  const auto outer_epsilon = static_cast<C>(spread.outer_epsilon);
  const Vec<T> floor = splat(static_cast<C>(spread.floor));
  fill(out.inv_std, sets, [&](auto place) ORTNORM_LAMBDA {
    const Vec<T> variance = place(out.inv_std);
    failed |= variance != variance;  // NOLINT(misc-redundant-expression)
    const Vec<T> plain = root(variance * weight + epsilon);
    return C{1} / ((plain < floor ? floor : plain) + outer_epsilon);
  });
  if (!any(failed)) return;
  for (Index set = 0; set < sets; ++set) {
    if (__builtin_isnan(out.inv_std[set]))
      put(out, set, careful_moments(x + set * across, count, along, spread), spread);
  }
}

// The state of a few sets, one to a lane, as their centers improve.
template <class V>
struct Estimate {
  V center{};
  V rest;
  V variance;  // NaN where the sums cannot be trusted

  // Takes in the sums around `center`. True if a lane's center moved, so that they must be taken again.
  template <class C>
  ORTNORM_INLINE bool update(V first, V second, C count, const Spread& spread) {
    const Judge<C> judge(spread);
    const V square = second / count;
    rest = spread.centered ? first / count : V{};
    const auto in_range = judge.in_range(square);
    const auto near = judge.centered_enough(rest, square);
    variance = (in_range & near) ? square - rest * rest : static_cast<C>(__builtin_nanf("")) - V{};
    const auto again = in_range & ~near;
    center = again ? center + rest : center;
    return any(again);
  }
};

template <class T, class C = Compute<T>>
void row_statistics(const Tile& tile, const Spread& spread, Statistics<C> out) {
  using V = Vec<T>;
  using Quad = Vector<C, kQuadBytes<C>>;
  constexpr int kRows = sizeof(Quad) / sizeof(C);
  const T* x = static_cast<const T*>(tile.x);
  const Index width = tile.width;
  if (width > kMaxRow) {
    for (Index row = 0; row < tile.rows; ++row) put(out, row, moments<T>(x + row * tile.stride, width, spread), spread);
    return;
  }
  const Index steps = width / kLanes<T>;
  for (Index row = 0; row < tile.rows; row += kRows) {
    const T* rows[kWays];  // past the end, the last row stands in
    for (int way = 0; way < kWays; ++way) rows[way] = x + least(row + way % kRows, tile.rows - 1) * tile.stride;
    Estimate<Quad> estimate;
    const auto attempt = [&](auto shifted) ORTNORM_LAMBDA {
      const Quad center = estimate.center;
      Sums<V> sums = sum_ways<V>(steps, [&](int way, Index step) ORTNORM_LAMBDA {
        const V value = load(rows[way] + step * kLanes<T>);
        return shifted ? value - center[way % kRows] : value;
      });
      if (steps * kLanes<T> < width) {
#pragma GCC unroll 4
        for (int way = 0; way < kWays; ++way)
          sum_tail(sums, way, rows[way], steps * kLanes<T>, width, center[way % kRows]);
      }
      return estimate.update(totals<C>(sums.first), totals<C>(sums.second), static_cast<C>(width), spread);
    };
    bool again = attempt(std::false_type{});
    for (int tried = 1; again && tried < kAttempts; ++tried) again = attempt(std::true_type{});
    const Index count = least(kRows, tile.rows - row);
    const auto save = [=](C* to, Quad lanes) ORTNORM_LAMBDA {
      if (count == kRows)
        __builtin_memcpy(to + row, &lanes, sizeof(Quad));
      else
        copy_short<C, kRows / 2>(to + row, &lanes, count);
    };
    save(out.center, estimate.center);
    save(out.rest, estimate.rest);
    save(out.inv_std, estimate.variance);
  }
  finish(x, tile.rows, tile.stride, width, 1, spread, out);
}

// Leaves variances, or NaN, in out.inv_std. read(row pointer, column) loads a vector and save(p, vector) stores one.
template <class T, class C, class Read, class Save>
ORTNORM_INLINE void estimate_columns(const Tile& tile, const Spread& spread, Statistics<C> out, Read read, Save save) {
  using V = Vec<T>;
  const T* x = static_cast<const T*>(tile.x);
  const Index last = tile.width < kLanes<T> ? 0 : tile.width - kLanes<T>;
  for (Index column = 0; column < tile.width; column += kWays * kLanes<T>) {
    Index columns[kWays];  // past the end, the last vector stands in
    for (int way = 0; way < kWays; ++way) columns[way] = least(column + way * kLanes<T>, last);
    Estimate<V> estimates[kWays];
    const auto attempt = [&](auto shifted) ORTNORM_LAMBDA {
      const Sums<V> sums = sum_ways<V>(tile.rows, [&](int way, Index row) ORTNORM_LAMBDA {
        const V value = read(x + row * tile.stride + columns[way]);
        return shifted ? value - estimates[way].center : value;
      });
      bool again = false;
#pragma GCC unroll 4
      for (int way = 0; way < kWays; ++way) {
        again |= estimates[way].update(sums.first[way], sums.second[way], static_cast<C>(tile.rows), spread);
      }
      return again;
    };
    bool again = attempt(std::false_type{});
    for (int tried = 1; again && tried < kAttempts; ++tried) again = attempt(std::true_type{});
    for (int way = 0; way < kWays; ++way) {
      save(out.center + columns[way], estimates[way].center);
      save(out.rest + columns[way], estimates[way].rest);
      save(out.inv_std + columns[way], estimates[way].variance);
    }
  }
}

template <class T, class C = Compute<T>>
__attribute__((noinline)) void column_variances(const Tile& tile, const Spread& spread, Statistics<C> out) {
  const Index width = tile.width;
  if (width >= kLanes<T>) {
    estimate_columns<T>(
        tile, spread, out, [](const T* p) ORTNORM_LAMBDA { return load(p); },
        [](C* p, Vec<T> v) ORTNORM_LAMBDA { store(p, v); });
  } else {
    estimate_columns<T>(
        tile, spread, out, [=](const T* p) ORTNORM_LAMBDA { return load_part(p, width); },
        [=](C* p, Vec<T> v) ORTNORM_LAMBDA { store_part(p, width, v); });
  }
}

template <class T, class C = Compute<T>>
void column_statistics(const Tile& tile, const Spread& spread, Statistics<C> out) {
  column_variances<T>(tile, spread, out);
  finish(static_cast<const T*>(tile.x), tile.width, 1, tile.rows, tile.stride, spread, out);
}

template <class T, class C = Compute<T>>
void merge_columns(const Tile& tile, const Spread& spread, double before, double* mean, double* squares) {
  constexpr Index kBatch = 512;
  const auto rows = static_cast<double>(tile.rows);
  const double share = rows / (before + rows);
  C center[kBatch];
  C rest[kBatch];
  C variance[kBatch];
  for (Index begin = 0; begin < tile.width; begin += kBatch) {
    const T* x = static_cast<const T*>(tile.x) + begin;
    const Index width = least(kBatch, tile.width - begin);
    column_variances<T>({x, tile.rows, width, tile.stride}, spread, Statistics<C>{center, rest, variance});
    const auto merge = [&](Index column, double its_mean, double its_squares) ORTNORM_LAMBDA {
      const double gap = its_mean - mean[begin + column];
      mean[begin + column] += gap * share;
      squares[begin + column] += its_squares + gap * (gap * before * share);
    };
    const auto merge_estimate = [&](Index column) ORTNORM_LAMBDA {
      merge(column, static_cast<double>(center[column]) + rest[column], variance[column] * rows);
    };
    int failed = 0;
    for (Index column = 0; column < width; ++column) failed |= static_cast<int>(__builtin_isnan(variance[column]) != 0);
    if (failed == 0) {
      for (Index column = 0; column < width; ++column) merge_estimate(column);
      continue;
    }
    for (Index column = 0; column < width; ++column) {
      if (__builtin_isnan(variance[column])) {
        const Moments careful = careful_moments(x + column, tile.rows, tile.stride, spread);
        merge(column, careful.mean, careful.squares);
      } else {
        merge_estimate(column);
      }
    }
  }
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
