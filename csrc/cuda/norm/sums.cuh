// The quick way to a set's statistics: float sums of x - shift and of its square, and a test of whether they hold.
//
// The first try has a shift of 0, which serves most data, and the second the mean that the first found. What fails both
// is measured as moments.cuh does.
#pragma once

#include <cfloat>

#include "cuda/norm/job.h"
#include "cuda/norm/moments.cuh"

namespace ortnorm::cuda {

struct alignas(8) Sums {
  float gaps, squares;

  ORTNORM_DEVICE void add(float gap) {
    gaps += gap;
    squares += gap * gap;
  }
  ORTNORM_DEVICE void add(const Sums other) {
    gaps += other.gaps;
    squares += other.squares;
  }
};

// Over a team within a warp. Every lane gets the same bits.
ORTNORM_DEVICE Sums sum_lanes(Sums sums, int lanes) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance >= lanes) break;
    sums.add({__shfl_xor_sync(kAllLanes, sums.gaps, distance), __shfl_xor_sync(kAllLanes, sums.squares, distance)});
  }
  return sums;
}

struct Spread {
  float shift, rest;  // the mean is their sum
  float variance;

  static ORTNORM_DEVICE Spread of(Sums sums, float shift, int count, bool centered) {
    const auto size = static_cast<float>(count);
    const float rest = centered ? sums.gaps / size : 0;
    return {shift, rest, sums.squares / size - rest * rest};
  }

  ORTNORM_DEVICE float mean() const { return shift + rest; }

  // Taking out the rest magnifies the rounding of the squares 1 + rest^2 / variance times. They can also overflow, or
  // underflow where no epsilon hides that.
  ORTNORM_DEVICE bool trusted(float epsilon) const {
    return rest * rest <= 4 * variance && variance <= FLT_MAX && variance + epsilon > 1e-24F;
  }

  ORTNORM_DEVICE Moments moments(double count) const {
    return {count, static_cast<double>(shift) + rest, variance * count};
  }
};

static_assert(sizeof(Sums) == kSumsBytes && sizeof(Spread) == kSpreadBytes);

// The spread of a tile that lies in one set, if it can be trusted. `warps` has kTries slots for each warp of the block.
// Teams that share a warp all try as long as one must, but each keeps its first good result.
template <class T, int N>
ORTNORM_DEVICE bool sum_tile(Share<T, N> share, int team, int count, bool centered, float epsilon, Sums* warps,
                             Spread& spread) {
  bool trusted = false;
  spread = {0, 0, 0};
#pragma unroll 1
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const float shift = spread.mean();
    Sums sums{0, 0};
#pragma unroll(N > 1 ? 1 : 4)
    for (int slot = share.first; slot < share.end; slot += share.stride) {
      const Pack<float, N> pack = convert_pack<float>(share.slots[slot]);
      Sums of_pack{pack.at[0] - shift, (pack.at[0] - shift) * (pack.at[0] - shift)};
      each<N - 1>([&](int i) { of_pack.add(pack.at[i + 1] - shift); });
      sums.add(of_pack);
    }
    sums = sum_lanes(sums, team);
    if (team > kWarp) {
      const unsigned lane = threadIdx.x % kWarp;
      if (lane == 0) warps[threadIdx.x / kWarp * kTries + attempt] = sums;
      __syncthreads();
      sums = sum_lanes(lane < static_cast<unsigned>(team) / kWarp ? warps[lane * kTries + attempt] : Sums{0, 0}, kWarp);
    }
    if (!trusted) spread = Spread::of(sums, shift, count, centered);
    trusted = count == 0 || spread.trusted(epsilon);
    if (__all_sync(kAllLanes, trusted)) break;
  }
  return trusted;
}

}  // namespace ortnorm::cuda
