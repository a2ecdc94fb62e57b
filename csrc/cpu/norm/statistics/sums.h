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
#include "cpu/simd/lanes.h"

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

struct Idle {
  ORTNORM_INLINE void operator()() const {}
};

// For each way, the sums of d and d^2 over d = term(way, step) for `steps` steps. meanwhile() is called once a step.
template <class V, int Ways = kWays, class Term, class Meanwhile = Idle>
ORTNORM_INLINE Sums<V> sum_ways(Index steps, Term term, Meanwhile meanwhile = {}) {
  const auto chain = [&](Index begin) ORTNORM_LAMBDA {
    Sums<V> sums{};
    const Index end = least(begin + kChain, steps);
    for (Index step = begin; step < end; ++step) {
#pragma GCC unroll 4
      for (int way = 0; way < Ways; ++way) {
        const V d = term(way, step);
        sums.first[way] += d;
        sums.second[way] = mul_add(d, d, sums.second[way]);
      }
      meanwhile();
    }
    return sums;
  };
  Sums<V> sums = chain(0);
  for (Index begin = kChain; begin < steps; begin += kChain) {
    const Sums<V> more = chain(begin);
#pragma GCC unroll 4
    for (int way = 0; way < Ways; ++way) {
      sums.first[way] += more.first[way];
      sums.second[way] += more.second[way];
    }
  }
  return sums;
}

// Adds the elements [begin, count) of a row, fewer than a vector, to one way.
template <class T, class V>
ORTNORM_INLINE void sum_epilogue(Sums<V>& sums, int way, const T* x, Index begin, Index count, Compute<T> center) {
  const Index left = count - begin;
  const V d = begin == 0 ? (first_lanes<T>(left) ? load_part(x, left) - center : V{})
                         : (first_lanes<T>(kLanes<T> - left) ? V{} : load(x + count - kLanes<T>) - center);
  sums.first[way] += d;
  sums.second[way] = mul_add(d, d, sums.second[way]);
}

// ---- Many short sets at once ----

// From variances to inverse deviations.
template <class C>
class Inverse {
 public:
  explicit Inverse(const Spread& spread)
      : weight_(static_cast<C>(spread.weight)),
        epsilon_(static_cast<C>(spread.epsilon)),
        floor_(static_cast<C>(spread.floor)),
        outer_epsilon_(static_cast<C>(spread.outer_epsilon)) {}

  ORTNORM_INLINE Vector<C> operator()(Vector<C> variance) const {
    const Vector<C> plain = root(variance * weight_ + epsilon_);
    return C{1} / ((plain < floor_ ? splat(floor_) : plain) + outer_epsilon_);
  }

 private:
  C weight_;
  C epsilon_;
  C floor_;
  C outer_epsilon_;
};

// Turns the variances in out.inv_std into what the name says. NaN there marks a set for careful_moments, whose
// elements are `along` apart; sets are `across` apart.
template <class T, class C = Compute<T>>
void finish(const T* x, Index sets, Index across, Index count, Index along, const Spread& spread, Statistics<C> out) {
  decltype(Vec<T>{} < Vec<T>{}) failed{};
  const Inverse<C> inverse(spread);
  fill(out.inv_std, sets, [&](auto place) ORTNORM_LAMBDA {
    const Vec<T> variance = place(out.inv_std);
    failed |= variance != variance;  // NOLINT(misc-redundant-expression)
    return inverse(variance);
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

}  // namespace ortnorm::cpu::ORTNORM_ISA
