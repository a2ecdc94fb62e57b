#include "cpu/conv/direct.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "cpu/conv/tiled/windows.h"
#include "cpu/runtime/dispatch.h"

namespace ortnorm::cpu::conv {
namespace {

// A box's A stays in the second-level cache, within these bounds on M.
constexpr std::int64_t kBoxBytes = 256 << 10;
constexpr std::int64_t kLeastM = 96;
constexpr std::int64_t kMostM = 768;

Tiling tiling_of(const Geometry& geometry) {
  const auto axis = [&](int index) { return direct_axis(geometry.axes[index], geometry.transposed); };
  return {geometry, {axis(kDepth), axis(kHeight), axis(kWidth)}};
}

BoxSize box_size(const Convolution& convolution, const Tiling& tiling) {
  const auto& kernel = loops_for<gemm::Kernels>(convolution.isa).interleaved;
  const std::int64_t k = ceil_div(tiling.geometry.channels, kernel.k_interleave) * kernel.k_interleave;
  return {std::clamp(kBoxBytes / (tiling.input_positions * k * kernel.element_bytes), kLeastM, kMostM)};
}

// Joins neighbours along that axis into patches of at most `most` outputs.
void join(std::vector<Patch>& patches, int axis, std::int64_t most) {
  // Patches that differ along this axis alone have the same key, so sorting makes them neighbours.
  const auto key = [axis](const Patch& patch) {
    const Range a = patch[(axis + 1) % 4];
    const Range b = patch[(axis + 2) % 4];
    const Range c = patch[(axis + 3) % 4];
    return std::array{a.first, a.count, b.first, b.count, c.first, c.count};
  };
  std::sort(patches.begin(), patches.end(), [&](const Patch& a, const Patch& b) {
    return std::tuple(key(a), a[axis].first) < std::tuple(key(b), b[axis].first);
  });
  std::vector<Patch> joined;
  for (const Patch& patch : patches) {
    const std::int64_t section = patch[0].count * patch[1].count * patch[2].count * patch[3].count / patch[axis].count;
    if (!joined.empty() && key(joined.back()) == key(patch) && joined.back()[axis].end() == patch[axis].first &&
        (joined.back()[axis].count + patch[axis].count) * section <= most) {
      joined.back()[axis].count += patch[axis].count;
    } else {
      joined.push_back(patch);
    }
  }
  patches = std::move(joined);
}

std::optional<Work> work(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  if (geometry.groups > 1) return std::nullopt;
  const auto& [depth, height, width] = geometry.axes;
  const auto tiles_along = [&](const Axis& axis) {
    return geometry.transposed ? ceil_div(axis.output, axis.stride) : axis.output;
  };
  const auto window = [&](const Axis& axis) {
    return geometry.transposed ? ceil_div(axis.kernel, axis.stride) : axis.kernel;
  };
  const double rows = product_of(geometry.samples, tiles_along(depth), tiles_along(height));
  const double tiles = product_of(rows, tiles_along(width));
  const double blocks = problem.vectors(geometry.channels);
  const double filters = problem.vectors(geometry.filters);
  const double gathered = product_of(blocks, window(height), window(width));
  const double weights = product_of(blocks, problem.lanes, filters, geometry.taps());
  const double padding =
      1 - product_of(geometry.live_taps()) / product_of(geometry.taps());  // Its weights are read too.
  return Work{product_of(tiles, weights, stalled(tiles * std::min(filters, 4.0))),
              product_of(tiles, geometry.taps(), std::ceil(blocks / 16), filters),
              tiles * gathered,
              product_of(geometry.samples, blocks * static_cast<double>(geometry.input_plane() + 16) +
                                               filters * static_cast<double>(geometry.output_plane() + 16)),
              weights * (problem.scheme ? std::ceil(tiles / kLeastM) : padding / 2),
              rows * gathered};
}

}  // namespace

Direct::Direct(const Convolution& convolution, const Geometry& geometry, std::int64_t threads)
    : TiledGemm(convolution, tiling_of(geometry), box_size, threads) {}

void Direct::run_patches(std::vector<Patch> patches) {
  for (int axis = 3; axis >= (tiling_.joins_samples() ? 0 : 1); --axis) join(patches, axis, partition_.box(0).m());
  const auto count = static_cast<std::int64_t>(patches.size());
  const std::int64_t parts = std::min(b_.panels(), ceil_div(convolution_.threads, count));
  convolution_.pool.for_each(count * parts, [&](std::int64_t task) {
    const Patch& patch = patches[task / parts];
    run_box(partition_.box(patch[0], {patch[1], patch[2], patch[3]}), part_of(b_.panels(), parts, task % parts),
            nullptr);
  });
}

void Direct::pack_a(const TileBox& box, Range blocks, std::int64_t /*part*/, float* a) {
  Windows windows(reader_, tiling_, box, lanes_, false, 0);
  const std::vector<std::int64_t>& columns = windows.columns.table;
  const std::int64_t tiles = box.tiles[kWidth].count;
  const auto gather = [&](const std::vector<const float*>& rows, float* to) {
    for (const float* row : rows) {
      for (std::size_t at = 0; at < columns.size(); at += tiles, to += box.position_stride) {
        loops_.gather(row, &columns[at], tiles, to);
      }
    }
  };
  windows.for_each(blocks, a, [](auto...) {}, gather);
}

const float* Direct::packed_b(const Step& step) const {
  return b_.at(step.panel, step.term.weights, step.blocks.first * lanes_);
}

void Direct::multiply(gemm::Product& product, const Step& step, Range /*rows*/, float* scratch) const {
  if (const std::int64_t taps = b_.together(); taps > 1) {  // The weights were packed for Winograd's algorithm.
    const std::int64_t vectors = product.n_vectors;
    for (std::int64_t vector = 0; vector < vectors; ++vector) {
      kernels_.copy_vectors(product.b + vector * lanes_, taps * vectors, step.blocks.count * lanes_,
                            scratch + vector * lanes_, vectors);
    }
    product.b = scratch;
  }
  kernels_.interleaved.run(product);
}

// Only a transposed convolution's tiles have several outputs, which are interleaved here.
const float* Direct::assemble(const TileRows& rows, float* vectors, float* /*scratch*/) const {
  if (tiling_.output_positions == 1) return rows.c;
  const std::int64_t tiles = rows.box.tiles[kWidth].count;
  const std::int64_t height = tiling_.tiles[kHeight].outputs;
  const std::int64_t width = tiling_.tiles[kWidth].outputs;
  for (std::int64_t row = 0; row < rows.count * height; ++row) {
    for (std::int64_t x = 0; x < width; ++x) {
      const float* from = rows.c + (row % height * width + x) * rows.position_stride + row / height * tiles * lanes_;
      kernels_.copy_vectors(from, 1, tiles, vectors + (row * rows.width + x) * lanes_, width);
    }
  }
  return vectors;
}

constexpr Algorithm kDirect = {"direct", work, [](const Convolution& convolution) {
                                 Direct(convolution, convolution.geometry, convolution.threads).run_all_boxes();
                               }};

}  // namespace ortnorm::cpu::conv
