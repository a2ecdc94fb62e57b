#include <algorithm>

#include "cuda/norm/kernels.h"
#include "cuda/norm/ranges.cuh"
#include "cuda/norm/tile.cuh"
#include "cuda/runtime/launch.h"

namespace ortnorm::cuda {

extern __shared__ __align__(16) char shared_memory[];

namespace {

template <class T>
ORTNORM_DEVICE T* shared_at(int offset) {
  return reinterpret_cast<T*>(shared_memory + offset);
}

ORTNORM_DEVICE double read_set(const PerSet& from, std::int64_t set) { return read<double>(from.data, from.type, set); }

__device__ __noinline__ void write_set(PerSet to, std::int64_t set, double value) {
  with_type<float>(to.type, [&](auto like) {
    using T = decltype(like);
    static_cast<T*>(to.data)[set] = convert<T>(value);
  });
}

ORTNORM_DEVICE void report(const Job& job, std::int64_t set, double mean, double variance, double factor) {
  const auto run = [&](const PerSet& to, const PerSet& old, double value) {
    if (to.data != nullptr) write_set(to, set, read_set(old, set) * job.momentum + value * (1 - job.momentum));
  };
  if (job.mean.data != nullptr) write_set(job.mean, set, mean);
  if (job.inv_std_dev.data != nullptr) write_set(job.inv_std_dev, set, factor);
  run(job.running_mean, job.given_mean, mean);
  run(job.running_var, job.given_var, variance);
}

// The scaling of a set. One thread for each set `reports`: it writes the outputs that hold statistics.
template <class T, std::enable_if_t<std::is_same_v<T, double>, int> = 0>
ORTNORM_DEVICE Scaling<double, 1> scaling_of(const Job& job, std::int64_t set, const Moments& moments, bool reports) {
  const bool given = job.statistics == Statistics::kGiven;
  double power = given ? 1 : power_of(moments);
  double mean = given ? read_set(job.given_mean, set) : moments.mean;
  const double variance = given ? read_set(job.given_var, set) : ::fabs(moments.squares) * job.set_share;
  if (power == kForHuge && variance == 0) {  // all that is left is epsilon, which that power would wipe out
    mean *= kForTiny;
    power = 1;
  }
  const double inverse = power == 1 ? 1 : (power < 1 ? kForTiny : kForHuge);
  const double factor = ::rsqrt(variance + job.epsilon * power * power);
  if (reports) report(job, set, mean * inverse, variance * inverse * inverse, factor * power);
  if (given && ::fabs(mean) > 0x1p900) return {{{mean / 2}}, {{factor * 2}}, {{0.5}}};  // x - mean could overflow
  return {{{mean}}, {{factor}}, {{power}}};
}

template <class T, std::enable_if_t<!std::is_same_v<T, double>, int> = 0, class R = Real<T>>
ORTNORM_DEVICE Scaling<R, 1> scaling_of(const Job& job, std::int64_t set, const Moments& moments, bool reports) {
  const bool given = job.statistics == Statistics::kGiven;
  double mean = given ? read_set(job.given_mean, set) : moments.mean;
  const double variance = given ? read_set(job.given_var, set) : moments.squares * job.set_share;
  double factor = ::rsqrt(variance + job.epsilon);
  if (reports) report(job, set, mean, variance, factor);
  const double power = kMayLeaveRange<T> ? prescale_for(mean, factor) : 1;
  if (power != 1) {
    mean *= power;
    factor *= power < 1 ? 1 / kShrink : 1 / kGrow;
  }
  const auto center = static_cast<R>(mean);
  const double rest = center - mean;
  // No rest means no offset, even with an infinite factor or mean.
  return {{{center}},
          {{static_cast<R>(power == 1 ? factor : -factor)}},
          {{static_cast<R>(::fabs(rest) > 0 ? rest * factor : 0)}}};
}

template <class T>
ORTNORM_DEVICE Moments pool_partials(const Job& job, const Team& team, std::int64_t set) {
  const Partials& partials = job.partials;
  return pool_array<T>(team, job.set_size, job.centered, partials.data + set * partials.pieces, partials.pieces);
}

ORTNORM_DEVICE void store_partial(const Job& job, const Tile& tile, std::int64_t set, const Moments& moments) {
  job.partials.data[set * job.partials.pieces + tile.piece] = moments;
}

// Tiles that lie in one set. A thread only ever touches its own packs, so only the pooling needs barriers.
template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads, sizeof(T) < 8 ? 2 : 1) norm_one_set(const __grid_constant__ Job job) {
  const Tiling& tiling = job.tiling;
  const Team team{static_cast<int>(tiling.team.value), shared_at<Moments>(tiling.moments_at)};
  const unsigned team_index = tiling.team.divide(threadIdx.x);
  const Tile tile(job, blockIdx.x * tiling.teams + team_index);
  const Walk<N> walk(tile, team.lane(), team.size, false);
  Pack<T, N>* slots = shared_at<Pack<T, N>>(0) + team_index * tiling.height * tiling.width / N;
  const bool leads = team.lane() == 0 && tile.height > 0;

  request_tile(job, tile, walk, slots);
  Moments moments{};
  if (job.statistics == Statistics::kPartials) moments = pool_partials<T>(job, team, tile.set);
  complete_tile(job, tile, walk, slots);
  if (job.statistics == Statistics::kMeasured) {
    const Moments own = measure(Share<T, N>{slots, walk.first, walk.stride, walk.end}, job.centered, job.epsilon);
    moments = pool_as<T>(team, tile.height * tile.width, job.centered, [&](auto f) { f(own); });
  }
  if (job.y.data != nullptr) {
    write_tile(job, tile, walk, slots, scaling_of<T>(job, tile.set, moments, leads && tile.piece == 0));
  } else if (leads) {
    store_partial(job, tile, tile.set, moments);
  }
}

// Measures each column of a tile, as `runs` interleaved runs of lines when threads outnumber columns. The moments go to
// parts[column * runs + run], so that those of a set are together. Returns `runs`.
template <class T>
ORTNORM_DEVICE int measure_columns(const Job& job, const Tile& tile, Moments* parts) {
  const int threads = job.tiling.threads;
  const int runs = threads < tile.width ? 1 : clamp_to(threads / tile.width, tile.height);
#pragma unroll 1
  for (int index = static_cast<int>(threadIdx.x); index < runs * tile.width; index += threads) {
    const int run = index / tile.width;
    const Share<T, 1> share{shared_at<Pack<T, 1>>(0), index, runs * tile.width, tile.height * tile.width};
    parts[(index - run * tile.width) * runs + run] = measure(share, job.centered, job.epsilon);
  }
  return runs;
}

// Tiles with sets side by side, one to a block. Threads take packs to load and store, columns to measure, and sets to
// pool, with a barrier at each change.
template <class T, int N>
__global__ void __launch_bounds__(kMaxSideBySideThreads, 2) norm_side_by_side(const __grid_constant__ Job job) {
  using R = Real<T>;
  const Tiling& tiling = job.tiling;
  const int thread = static_cast<int>(threadIdx.x);
  const Tile tile(job, blockIdx.x);
  const Walk<N> walk(tile, thread, tiling.threads, true);
  auto* slots = shared_at<Pack<T, N>>(0);
  auto* parts = shared_at<Moments>(tiling.moments_at);
  R* centers = shared_at<R>(tiling.scaling_at);
  R* factors = centers + tiling.width;
  R* offsets = factors + tiling.width;
  const bool measures = job.statistics == Statistics::kMeasured;
  const auto set_width = static_cast<int>(job.view.set_width);

  request_tile(job, tile, walk, slots);
  int parts_in_set = 0;
  if (measures) {
    complete_tile(job, tile, walk, slots);
    __syncthreads();
    parts_in_set = measure_columns<T>(job, tile, parts) * set_width;
    __syncthreads();
  }

  const Team team{tiling.set_team, nullptr};
  const int sets = tile.width / set_width;
#pragma unroll 1
  for (int first = 0; first < sets; first += tiling.threads / team.size) {
    // A team with no set of its own repeats the first, to keep its warp's shuffles whole.
    const bool spare = first + thread / team.size >= sets;
    const int index = spare ? 0 : first + thread / team.size;
    const std::int64_t set = tile.set + index;
    const bool leads = !spare && team.lane() == 0;
    Moments moments{};
    if (measures) {
      moments = pool_array<T>(team, tile.height * set_width, job.centered, parts + index * parts_in_set, parts_in_set);
    } else if (job.statistics == Statistics::kPartials) {
      moments = pool_partials<T>(job, team, set);
    }
    if (job.y.data == nullptr) {
      if (leads) store_partial(job, tile, set, moments);
    } else if (!spare) {
      const Scaling<R, 1> scaling = scaling_of<T>(job, set, moments, leads && tile.piece == 0);
#pragma unroll 1
      for (int column = index * set_width + team.lane(); column < (index + 1) * set_width; column += team.size) {
        centers[column] = scaling.center.at[0];
        factors[column] = scaling.factor.at[0];
        offsets[column] = scaling.offset.at[0];
      }
    }
  }
  if (job.y.data == nullptr) return;

  __syncthreads();
  if (!measures) complete_tile(job, tile, walk, slots);
  const int column = walk.position;
  const Scaling<R, N> scaling{pack_at<R, N>(centers + column), pack_at<R, N>(factors + column),
                              pack_at<R, N>(offsets + column)};
  write_tile(job, tile, walk, slots, scaling);
}

struct Pooling {
  Partials from;
  Moments* to;
  double set_size;
  bool centered;
};

// One block for each set. Every type but double is pooled as float is.
template <class T>
__global__ void __launch_bounds__(kMaxThreads) pool_pieces(const Pooling pooling) {
  const Team team{static_cast<int>(blockDim.x), shared_at<Moments>(0)};
  const Moments* parts = pooling.from.data + blockIdx.x * pooling.from.pieces;
  const Moments moments = pool_array<T>(team, pooling.set_size, pooling.centered, parts, pooling.from.pieces);
  if (threadIdx.x == 0) pooling.to[blockIdx.x] = moments;
}

using Kernel = void (*)(Job);

Kernel choose_kernel(DType type, const Tiling& tiling) {
  return visit_float(type, [&](auto like) -> Kernel {
    using T = decltype(like);
    constexpr int kWide = kPackBytes / sizeof(T);
    if (tiling.side_by_side) return tiling.pack > 1 ? norm_side_by_side<T, kWide> : norm_side_by_side<T, 1>;
    return tiling.pack > 1 ? norm_one_set<T, kWide> : norm_one_set<T, 1>;
  });
}

}  // namespace

void launch_tiles(Job job, const Context& context) {
  const Tiling& tiling = job.tiling;
  const Kernel kernel = choose_kernel(job.parts[0].operand.type, tiling);
  const std::int64_t planes_at_once = kMaxBlocks / tiling.tiles_in_plane;
  for (job.first_plane = 0; job.first_plane < job.view.planes; job.first_plane += planes_at_once) {
    const std::int64_t planes = std::min(planes_at_once, job.view.planes - job.first_plane);
    job.tiles = static_cast<std::uint32_t>(planes * tiling.tiles_in_plane);
    launch(kernel, {ceil_div(job.tiles, tiling.teams), tiling.threads, tiling.shared_bytes}, context, job);
  }
}

Partials launch_pooling(const Job& job, const Context& context) {
  const std::int64_t sets = job.view.sets();
  const auto warps =
      static_cast<int>(std::min<std::int64_t>(ceil_div(job.partials.pieces, 4 * kWarp), kMaxThreads / kWarp));
  const Partials pooled{allocate<Moments>(context, sets), 1};
  const auto kernel = job.parts[0].operand.type == DType::kFloat64 ? pool_pieces<double> : pool_pieces<float>;
  launch(kernel, {sets, warps * kWarp, warps * static_cast<int>(sizeof(Moments))}, context,
         Pooling{job.partials, pooled.data, job.set_size, job.centered});
  return pooled;
}

}  // namespace ortnorm::cuda
