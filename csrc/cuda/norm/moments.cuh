// Moments: of the few elements that one thread holds, in float where that is enough, then pooled over a team in
// double. Every sum has a fixed order.
#pragma once

#include <cfloat>

#include "cuda/runtime/launch.h"
#include "cuda/runtime/pack.cuh"
#include "ops/norm/moments.h"

namespace ortnorm::cuda {

// The packs slots[first], slots[first + stride], ... before `end`.
template <class T, int N>
struct Share {
  const Pack<T, N>* slots;
  int first, stride, end;
};

struct Unchanged {
  template <class R>
  ORTNORM_DEVICE R operator()(R x) const {
    return x;
  }
};

// Sums x - shift and its square, then takes out what is left of the mean. A shift that is the mean of m of the n
// elements makes the squares at most 1 + n / m times too large, whatever the outliers: one pack is sample enough for
// the 16-bit types.
template <class R, class T, int N, class Map = Unchanged>
ORTNORM_DEVICE Moments measure_in(Share<T, N> share, bool centered, Map map = {}) {
  const auto visit = [&](int end, auto f) {
    R count = 0;
#pragma unroll(N > 1 ? 1 : 4)
    for (int slot = share.first; slot < end; slot += share.stride, count += N) f(convert_pack<R>(share.slots[slot]));
    return count;
  };
  R shift = 0;
  if (centered) {
    const R sampled = visit(sizeof(T) == 2 && N > 1 ? share.first + 1 : share.end,
                            [&](const Pack<R, N>& pack) { each<N>([&](int i) { shift += map(pack.at[i]); }); });
    shift /= sampled;
  }
  R sum = 0;
  R squares = 0;
  const R count = visit(share.end, [&](const Pack<R, N>& pack) {
    R pack_squares = 0;
    each<N>([&](int i) {
      const R gap = map(pack.at[i]) - shift;
      sum += gap;
      pack_squares += gap * gap;
    });
    squares += pack_squares;
  });
  if (!centered) return {count, 0, squares};
  const R rest = sum / count;
  return {count, static_cast<double>(shift) + rest, squares - sum * rest};
}

template <class T, int N>
__device__ __noinline__ Moments measure_in_double(Share<T, N> share, bool centered) {
  return measure_in<double>(share, centered);
}

// Squares can overflow a float, or underflow it where no epsilon hides that. Such a share is done again in double.
template <class T, int N>
ORTNORM_DEVICE Moments measure(Share<T, N> share, bool centered, double epsilon) {
  if (share.first >= share.end) return {0, 0, 0};
  const Moments moments = measure_in<Real<T>>(share, centered);
  if constexpr (std::is_same_v<T, float> || std::is_same_v<T, BFloat16>) {
    const bool in_range = ::fabs(moments.squares) <= FLT_MAX && moments.squares + epsilon > 1e-24;
    if (!in_range) return measure_in_double(share, centered);
  }
  return moments;
}

// Threads that pool their moments: a power of two of them within a warp, or the whole block. All threads of the block
// must make the same calls.
struct Team {
  int size;
  Moments* warps;  // shared memory, a slot for each warp; used by a whole block only, and for one pooling only

  ORTNORM_DEVICE int lane() const { return static_cast<int>(size > kWarp ? threadIdx.x : threadIdx.x & (size - 1U)); }

  // Replaces each value by its sum over the team. They pass between warps in the given fields of `warps`.
  template <int N>
  ORTNORM_DEVICE void sum(double (&values)[N], double Moments::* const (&fields)[N]) const {
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      if (distance < size) each<N>([&](int i) { values[i] += __shfl_xor_sync(kAllLanes, values[i], distance); });
    }
    if (size <= kWarp) return;
    if (threadIdx.x % kWarp == 0) each<N>([&](int i) { warps[threadIdx.x / kWarp].*fields[i] = values[i]; });
    __syncthreads();
    each<N>([&](int i) { values[i] = 0; });
#pragma unroll 2
    for (int warp = 0; warp < size / kWarp; ++warp) each<N>([&](int i) { values[i] += warps[warp].*fields[i]; });
  }
};

// The moments of `count` elements in all, from those of their parts: mine(f) calls f with each part that this thread
// answers for. Two sums, of the means and then of the spread about their mean, need no division in the loop; the
// second also corrects the rounding of the first, so that a constant set has its exact mean.
template <class Parts>
ORTNORM_DEVICE Moments pool(const Team& team, double count, bool centered, Parts mine) {
  const double share = __drcp_rn(count);
  double mean[1] = {0};
  if (centered) {
    mine([&](const Moments& part) { mean[0] += part.count * part.mean; });
    team.sum(mean, {&Moments::count});
    mean[0] *= share;
  }
  double spread[2] = {0, 0};
  mine([&](const Moments& part) {
    const double gap = part.mean - mean[0];
    spread[0] += part.count * gap;
    spread[1] += part.squares + part.count * gap * gap;
  });
  team.sum(spread, {&Moments::mean, &Moments::squares});
  const double rest = spread[0] * share;
  const double squares = spread[1] - spread[0] * rest;
  return {count, mean[0] + rest, squares < 0 ? 0 : squares};
}

}  // namespace ortnorm::cuda
