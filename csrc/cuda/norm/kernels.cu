#include <algorithm>

#include "cuda/norm/kernels.h"
#include "cuda/norm/load.cuh"
#include "cuda/norm/write.cuh"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/overlap.cuh"

namespace ortnorm::cuda {

extern __shared__ __align__(16) char shared_memory[];

namespace {

template <class T>
ORTNORM_DEVICE T* shared_at(int offset) {
  return reinterpret_cast<T*>(shared_memory + offset);
}

template <class T>
ORTNORM_DEVICE Moments pool_partials(const Job& job, const Team& team, std::int64_t set) {
  const Partials& partials = job.partials;
  wait_for_previous_launch();
  return pool_array<T>(team, job.set_size, job.centered, partials.data + set * partials.pieces, partials.pieces);
}

ORTNORM_DEVICE void store_partial(const Job& job, const Tile& tile, std::int64_t set, const Moments& moments) {
  job.partials.data[set * job.partials.pieces + tile.piece] = moments;
}

// Starts the copy of a tile. The launch that writes Y may begin while the one that measures still runs, and needs its
// end for the partials, and for the data too if that is Sum.
template <class T, int N>
ORTNORM_DEVICE void start(const Job& job, const Walk<N>& walk, Pack<T, N>* slots) {
  if (job.y.data == nullptr) let_next_launch_start();
  if (job.reads_sum) wait_for_previous_launch();
  request_tile(job, walk, slots);
}

// Tiles that lie in one set. A thread only ever touches its own packs, so only the pooling needs barriers.
template <class T, int N>
__global__ void __launch_bounds__(kMaxThreads, 1) norm_one_set(const __grid_constant__ Job job) {
  const Tiling& tiling = job.tiling;
  const Team team{static_cast<int>(tiling.team.value), shared_at<Moments>(tiling.moments_at)};
  const unsigned team_index = tiling.team.divide(threadIdx.x);
  const Tile tile(job, blockIdx.x * tiling.teams + team_index);
  const Walk<N> walk(tiling, tile, team.lane());
  Pack<T, N>* slots = shared_at<Pack<T, N>>(0) + team_index * tiling.height * tiling.width / N;
  const bool leads = team.lane() == 0 && tile.height > 0;
  const bool reports = job.reports && leads && tile.piece == 0;
  const bool writes = job.y.data != nullptr;

  start(job, walk, slots);
  const Affine<T, 1> affine(job, walk);
  Scaling<Real<T>, 1> scaling{};
  const auto settle = [&](const Moments& moments) {
    if (writes) {
      scaling = scaling_of<T>(job, tile.set, moments, reports);
    } else if (leads) {
      store_partial(job, tile, tile.set, moments);
    }
  };
  if (job.statistics != Statistics::kMeasured) {
    // Each warp pools for itself, which needs no barrier.
    const Team lanes{team.size < kWarp ? team.size : kWarp, nullptr};
    settle(job.statistics == Statistics::kPartials ? pool_partials<T>(job, lanes, tile.set) : Moments{});
  }
  complete_tile(job, walk, slots);
  if (job.statistics == Statistics::kMeasured) {
    const Share<T, N> share{slots, walk.first, walk.stride, walk.end};
    const int count = tile.height * tile.width;
    bool trusted = false;
    if constexpr (!std::is_same_v<T, double>) {
      Spread spread{};
      trusted = sum_tile(share, team.size, count, job.centered, static_cast<float>(job.epsilon),
                         shared_at<Sums>(tiling.sums_at), spread);
      if (trusted && writes) scaling = scaling_of(job, tile.set, spread, reports);
      if (trusted && !writes && leads) store_partial(job, tile, tile.set, spread.moments(count));
    }
    if (!__all_sync(kAllLanes, trusted)) {
      const Moments own = measure(share, job.centered, job.epsilon);
      const Moments moments = pool_as<T>(team, count, job.centered, [&](auto f) { f(own); });
      if (!trusted) settle(moments);
    }
  }
  if (writes) write_tile(job, walk, slots, scaling, affine);
}

// Calls f(index, is real) for the sets of a tile that this thread's team answers for. A team with no set of its own
// repeats the first, to keep its warp's shuffles whole.
template <class F>
ORTNORM_DEVICE void for_each_set(const Tiling& tiling, int sets, F f) {
  const auto own = static_cast<int>(threadIdx.x >> tiling.set_team_bits);
#pragma unroll 1
  for (int first = 0; first < sets; first += tiling.threads >> tiling.set_team_bits) {
    f(first + own < sets ? first + own : 0, first + own < sets);
  }
}

// The spreads of the sets side by side in a tile. False unless all can be trusted. Each thread sums the columns of its
// packs, and then each team those of a set.
template <class T, int N>
ORTNORM_DEVICE bool sum_columns(const Job& job, const Tile& tile, const Walk<N>& walk, int sets, Spread* spreads) {
  const Tiling& tiling = job.tiling;
  const Team team{1 << tiling.set_team_bits, nullptr};
  const auto* slots = shared_at<Pack<T, N>>(0);
  auto* sums = shared_at<Sums>(tiling.sums_at);
  const auto set_width = static_cast<int>(tiling.set_width.value);
  const int entries = set_width * (tile.height < tiling.rows ? tile.height : tiling.rows);
  Pack<float, N> shifts{};
#pragma unroll 1
  for (int attempt = 0; attempt < kTries; ++attempt) {
    Pack<Sums, N> own{};
    walk.run([&](int slot) {
      const Pack<float, N> pack = convert_pack<float>(slots[slot]);
      each<N>([&](int i) { own.at[i].add(pack.at[i] - shifts.at[i]); });
    });
    if (!walk.idle()) pack_at<Sums, N>(sums + walk.first * N) = own;
    __syncthreads();
    bool trusted = true;
    for_each_set(tiling, sets, [&](int index, bool real) {
      Sums total{0, 0};
      for (int entry = team.lane(); entry < entries; entry += team.size) {
        std::uint32_t row = entry;
        const std::uint32_t column = take_digit(row, tiling.set_width);
        total.add(sums[row * tiling.width + index * set_width + column]);
      }
      total = sum_lanes(total, team.size);
      if (!real || team.lane() != 0) return;
      const float shift = attempt == 0 ? 0 : spreads[index].mean();
      spreads[index] = Spread::of(total, shift, tile.height * set_width, job.centered);
      trusted = trusted && spreads[index].trusted(static_cast<float>(job.epsilon));
    });
    if (__syncthreads_and(trusted) != 0) return true;
    if (walk.idle()) continue;
    const auto column = static_cast<std::uint32_t>(walk.position - tile.left);
    each<N>([&](int i) { shifts.at[i] = spreads[tiling.set_width.divide(column + i)].mean(); });
  }
  return false;
}

// Measures each column of a tile, as `runs` interleaved runs of lines when threads outnumber columns. The moments go to
// parts[column * runs + run], so that those of a set are together. Returns `runs`.
template <class T>
ORTNORM_DEVICE int measure_columns(const Job& job, const Tile& tile, Moments* parts) {
  const int threads = job.tiling.threads;
  const int pitch = job.tiling.width;
  const int runs = threads < tile.width ? 1 : clamp_to(threads / tile.width, tile.height);
#pragma unroll 1
  for (int index = static_cast<int>(threadIdx.x); index < runs * tile.width; index += threads) {
    const int run = index / tile.width;
    const int column = index - run * tile.width;
    const Share<T, 1> share{shared_at<Pack<T, 1>>(0), run * pitch + column, runs * pitch, tile.height * pitch};
    parts[column * runs + run] = measure(share, job.centered, job.epsilon);
  }
  return runs;
}

// Tiles with sets side by side, one to a block. Threads take packs to load, sum and store, and sets to pool, with a
// barrier at each change.
template <class T, int N>
__global__ void __launch_bounds__(kMaxSideBySideThreads, 2) norm_side_by_side(const __grid_constant__ Job job) {
  using R = Real<T>;
  const Tiling& tiling = job.tiling;
  const Tile tile(job, blockIdx.x);
  const Walk<N> walk(tiling, tile, threadIdx.x);
  auto* slots = shared_at<Pack<T, N>>(0);
  auto* parts = shared_at<Moments>(tiling.moments_at);
  auto* spreads = shared_at<Spread>(tiling.spreads_at);
  R* centers = shared_at<R>(tiling.scaling_at);
  R* factors = centers + tiling.width;
  R* offsets = factors + tiling.width;
  const bool measures = job.statistics == Statistics::kMeasured;
  const auto set_width = static_cast<int>(tiling.set_width.value);
  const auto sets = static_cast<int>(tiling.set_width.divide(tile.width));
  const int count = tile.height * set_width;

  start(job, walk, slots);
  const Affine<T, N> affine(job, walk);
  bool trusted = false;
  int parts_in_set = 0;
  if (measures) {
    complete_tile(job, walk, slots);
    if constexpr (!std::is_same_v<T, double>) trusted = sum_columns<T>(job, tile, walk, sets, spreads);
    if (!trusted) {
      __syncthreads();
      parts_in_set = measure_columns<T>(job, tile, parts) * set_width;
      __syncthreads();
    }
  }

  const Team team{1 << tiling.set_team_bits, nullptr};
  for_each_set(tiling, sets, [&](int index, bool real) {
    const std::int64_t set = tile.set + index;
    const bool leads = real && team.lane() == 0;
    Moments moments{};
    if (trusted) {
      moments = spreads[index].moments(count);
    } else if (measures) {
      moments = pool_array<T>(team, count, job.centered, parts + index * parts_in_set, parts_in_set);
    } else if (job.statistics == Statistics::kPartials) {
      moments = pool_partials<T>(job, team, set);
    }
    if (job.y.data == nullptr) {
      if (leads) store_partial(job, tile, set, moments);
    } else if (real) {
      const Scaling<R, 1> scaling = scaling_of<T>(job, set, moments, job.reports && leads && tile.piece == 0);
#pragma unroll 1
      for (int column = index * set_width + team.lane(); column < (index + 1) * set_width; column += team.size) {
        centers[column] = scaling.center.at[0];
        factors[column] = scaling.factor.at[0];
        offsets[column] = scaling.offset.at[0];
      }
    }
  });
  if (job.y.data == nullptr) return;

  __syncthreads();
  if (!measures) complete_tile(job, walk, slots);
  if (walk.idle()) return;
  const std::int64_t column = walk.position - tile.left;
  const Scaling<R, N> scaling{pack_at<R, N>(centers + column), pack_at<R, N>(factors + column),
                              pack_at<R, N>(offsets + column)};
  write_tile(job, walk, slots, scaling, affine);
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
  let_next_launch_start();
  wait_for_previous_launch();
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

// Fills in what follows from the rest of a job, so that no thread has to.
void summarize(Job& job) {
  const Tiling& tiling = job.tiling;
  const auto set_walk = [&](Operand& operand) {
    operand.walk_bytes =
        tiling.line_step * operand.line_bytes + std::int64_t{tiling.position_step} * operand.step_bytes;
  };
  for (int index = 0; index < job.part_count; ++index) set_walk(job.parts[index].operand);
  for (Operand* operand : {&job.skip, &job.skip_bias, &job.sum, &job.y}) set_walk(*operand);
  job.steady = job.y.data != nullptr;
  for (Operand* operand : {&job.scale, &job.bias, &job.mod_scale, &job.mod_bias}) {
    set_walk(*operand);
    job.steady = job.steady && operand->walk_bytes == 0 && (tiling.side_by_side || operand->step_bytes == 0);
  }
  job.adds = job.skip.data != nullptr || job.skip_bias.data != nullptr || job.sum.data != nullptr;
  job.reports = false;
  for (const PerSet& output : {job.mean, job.inv_std_dev, job.running_mean, job.running_var}) {
    job.reports = job.reports || output.data != nullptr;
  }
}

}  // namespace

void launch_tiles(Job job, const Context& context) {
  summarize(job);
  const Tiling& tiling = job.tiling;
  const Kernel kernel = choose_kernel(job.parts[0].operand.type, tiling);
  const bool overlaps = job.statistics == Statistics::kPartials;
  const std::int64_t planes_at_once = kMaxBlocks / tiling.tiles_in_plane;
  for (job.first_plane = 0; job.first_plane < job.view.planes; job.first_plane += planes_at_once) {
    const std::int64_t planes = std::min(planes_at_once, job.view.planes - job.first_plane);
    job.tiles = static_cast<std::uint32_t>(planes * tiling.tiles_in_plane);
    launch(kernel, {ceil_div(job.tiles, tiling.teams), tiling.threads, tiling.shared_bytes, overlaps}, context, job);
  }
}

Partials launch_pooling(const Job& job, const Context& context) {
  const std::int64_t sets = job.view.sets();
  const auto warps =
      static_cast<int>(std::min<std::int64_t>(ceil_div(job.partials.pieces, 4 * kWarp), kMaxThreads / kWarp));
  const Partials pooled{allocate<Moments>(context, sets), 1};
  const auto kernel = job.parts[0].operand.type == DType::kFloat64 ? pool_pieces<double> : pool_pieces<float>;
  launch(kernel, {sets, warps * kWarp, warps * static_cast<int>(sizeof(Moments)), true}, context,
         Pooling{job.partials, pooled.data, job.set_size, job.centered});
  return pooled;
}

}  // namespace ortnorm::cuda
