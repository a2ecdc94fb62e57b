// A convolution in which each filter reads one channel, with vectors along the rows. A plain input is read where it
// lies.
#include <algorithm>
#include <vector>

#include "cpu/conv/depthwise/rows.h"
#include "cpu/conv/flat.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kBoxOutputs = 4096;       // A box stays in the first-level cache.
constexpr std::int64_t kSmallestTask = 1 << 12;  // outputs
constexpr std::int64_t kWidest = 1 << 20;

// Those of one plane, in whole register tiles of every phase.
std::vector<Rows> boxes_of(const Geometry& geometry, const Isa& isa) {
  const auto& [depth, height, width] = geometry.axes;
  const Pieces pieces(geometry);
  const std::int64_t rows = pieces.tile_rows(height.output) * pieces.phases;
  const std::int64_t tiles = ceil_div(height.output, rows);
  const std::int64_t parts =
      std::clamp<std::int64_t>(height.output * width.output / kBoxOutputs, 1, std::max<std::int64_t>(tiles / 2, 1));
  std::vector<Rows> boxes;
  for (std::int64_t z = 0; z < depth.output; ++z) {
    for (std::int64_t part = 0; part < parts; ++part) {
      boxes.emplace_back(geometry, isa, z, part_in_units(height.output, rows, parts, part));
    }
  }
  return boxes;
}

// An item is one box of one plane. Planes that are one box each are summed several at a time.
void run(const Convolution& convolution) {
  const Geometry& geometry = convolution.geometry;
  const Flat flat(convolution);
  const std::vector<Rows> boxes = boxes_of(convolution.geometry, convolution.isa);
  const auto count = static_cast<std::int64_t>(boxes.size());
  const std::int64_t planes = geometry.samples * geometry.channels;
  const std::int64_t most = convolution.threads == 1 ? 1 : std::min(planes * count, 4 * convolution.threads);
  std::int64_t tasks = std::clamp<std::int64_t>(planes * geometry.output_plane() / kSmallestTask, 1, most);
  if (tasks > convolution.threads) tasks -= tasks % convolution.threads;
  convolution.pool.for_each(tasks, [&](std::int64_t task) {
    const Range items = part_of(planes * count, tasks, task);
    RowSums sums(convolution);
    for (std::int64_t item = items.first; item < items.end();) {
      const Rows& rows = boxes[item % count];
      const std::int64_t sample = item / count / geometry.channels;
      const std::int64_t first = item / count % geometry.channels;
      const Range channels{first, count > 1 ? 1 : std::min(items.end() - item, geometry.channels - first)};
      ToY sink(flat.writer, sample, rows.places);
      sums.read_and_sum(rows, sample, channels, sink);
      item += channels.count;
    }
  });
}

std::optional<Work> work(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const auto& [depth, height, width] = geometry.axes;
  const bool pads_with_zeros = geometry.pad_mode == PadMode::kConstant || width.before + width.after == 0;
  if (!geometry.is_depthwise() || !pads_with_zeros || width.stride > 2 || width.upsample > 1 ||
      geometry.input_plane() == 0 || width.before + width.input + width.after > kWidest) {
    return std::nullopt;
  }
  const Pieces pieces(geometry);
  const std::int64_t rows = pieces.tile_rows(height.output);
  const std::int64_t down = ceil_div(height.output, rows * pieces.phases) * pieces.phases;
  const std::int64_t taps = pieces.taps;
  const double slices = product_of(geometry.samples, geometry.channels, depth.output);
  const double tiles = product_of(slices, down, problem.vectors(width.output));
  const double columns = product_of(tiles, geometry.taps() / taps);
  const std::int64_t loads = ((rows - 1) * (taps == 1 ? 1 : width.stride) + taps) * width.stride;
  return Work{product_of(columns, taps, rows, stalled(static_cast<double>(rows))),
              product_of(columns, loads),
              columns,
              product_of(tiles, rows + 4),
              slices,
              width.output < problem.lanes ? product_of(tiles, rows) : 0};
}

}  // namespace

constexpr Algorithm kDepthwise = {"depthwise", work, run};

}  // namespace ortnorm::cpu::conv
