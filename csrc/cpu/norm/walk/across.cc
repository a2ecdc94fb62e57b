// Layer and RMS norms over inner axes: in each [middle, inner] slab, every column is a set.
#include <algorithm>

#include "core/broadcast.h"
#include "cpu/norm/maps/table.h"
#include "cpu/norm/walk/job.h"

namespace ortnorm::cpu {
namespace {

// For weights that vary from column to column as well.
template <class C>
void weigh_each(const Job<C>& job, const Tile& tile, std::int64_t begin, Statistics<C> statistics, Weights<C> weights) {
  Coefficients<C> scratch(tile.width);
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    const std::int64_t at = row * weights.step;
    scratch.set(0, tile.width, statistics, weights.scale + at, weights.bias ? weights.bias + at : nullptr);
    job.map_columns({advance(tile.x, row * tile.stride * job.element), 1, tile.width, tile.stride},
                    begin + row * tile.stride, 0, scratch.affine());
  }
}

}  // namespace

template <class C>
void walk_across(const Job<C>& job) {
  const NormPlan& plan = job.plan;
  const int rank = plan.frame.rank();
  Dims shape = joint_shape(plan);
  const bool by_column = shape.count(plan.axis_end, rank) != 1;
  for (int axis = plan.axis; axis < (by_column ? rank : plan.axis_end); ++axis) shape[axis] = plan.frame[axis];
  const Table<C> table(plan, job.isa, shape);
  const Dims slabs = shape.slice(0, plan.axis);
  const auto table_slab = Broadcast<1>::of(plan.frame.slice(0, plan.axis), {&slabs});
  const std::int64_t step = by_column ? plan.inner : 1;

  // A tile stays in the second-level cache, with rows long enough to be worth fetching: longer from memory than from
  // the last-level cache.
  const std::int64_t bytes = job.stream ? 128 << 10 : 64 << 10;
  const std::int64_t widest = std::clamp<std::int64_t>(bytes / (plan.middle * job.element), 64, kMaxColumnsAtOnce);
  const std::int64_t width =
      std::min(ceil_div(ceil_div(plan.inner, ceil_div(plan.inner, widest)), 32) * 32, plan.inner);
  const std::int64_t tiles = ceil_div(plan.inner, width);
  job.pool.for_ranges(
      plan.outer * tiles, plan.middle * width * job.element, [&](std::int64_t first, std::int64_t count) {
        Coefficients<C> scratch(width);
        const Statistics<C> statistics = scratch.statistics();
        for (std::int64_t index = first; index < first + count; ++index) {
          const std::int64_t slab = index / tiles;
          const std::int64_t column = index % tiles * width;
          const std::int64_t begin = slab * plan.middle * plan.inner + column;
          const Tile tile = job.source.stage({begin, plan.middle, std::min(width, plan.inner - column), plan.inner});
          measure_columns(job.kernels, job.spread, tile, job.element, statistics);
          job.report(statistics, slab * plan.inner + column, tile.width);
          const std::int64_t at = table_slab.offset(0, slab) * plan.middle * step + (by_column ? column : 0);
          const Weights<C> weights{table.scale() + at, table.bias() ? table.bias() + at : nullptr, step};
          if (by_column) {
            weigh_each(job, tile, begin, statistics, weights);
            continue;
          }
          const std::int64_t ahead = (tiles > 1 ? width : plan.middle * width) * job.element;
          job.write(tile, begin, ahead, [&](const Kernels<C>& k, const Tile& in, const Target& out) {
            k.weigh_columns(in, out, statistics, weights);
          });
        }
      });
}

template void walk_across(const Job<float>&);
template void walk_across(const Job<double>&);

}  // namespace ortnorm::cpu
