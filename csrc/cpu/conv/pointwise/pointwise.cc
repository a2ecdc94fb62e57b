// A 1x1 convolution as one GEMM for each sample. X is read where it lies, and Y is stored from the registers.
#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/conv/flat.h"
#include "cpu/conv/pointwise/cut.h"
#include "cpu/conv/pointwise/products.h"
#include "cpu/conv/pointwise/sparse.h"
#include "cpu/runtime/dispatch.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr double kRectifiedDensity = 0.55;  // Most layers of a trained ResNet-50 have less.

void run(const Convolution& convolution, bool rounds) {
  const Flat flat(convolution);
  const Products products(convolution, rounds);
  Cut(flat.geometry, loops_for<gemm::Kernels>(convolution.isa).lanes, convolution.threads, rounds)
      .for_each(convolution.pool, [&](std::int64_t sample, Range places, Range filters) {
        ToY sink(flat.writer, sample, places);
        products.multiply(Box(convolution, flat.reader, sample, places), filters, sink);
      });
}

bool suits(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  return geometry.groups == 1 && !geometry.transposed && geometry.is_pointwise(problem.input.steps == Input::kPlain);
}

// The elements that a Box copies.
double staged(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const bool stages = problem.input.steps == Input::kMapped || !geometry.is_pointwise();
  return stages ? product_of(geometry.samples, geometry.channels, geometry.output_plane()) : 0;
}

std::optional<Work> work(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  if (!suits(problem)) return std::nullopt;
  const std::int64_t plane = geometry.output_plane();
  const std::int64_t columns = problem.lanes / 2;  // of a strip's tile
  const std::int64_t vectors = plane < PointwiseLoops::kFewestForStrips ? 0 : plane / problem.lanes;
  const std::int64_t tail = plane - vectors * problem.lanes;
  const double filters = problem.vectors(geometry.filters);
  const double sums = product_of(geometry.samples, vectors, ceil_div(geometry.filters, columns), columns);
  const double tails = product_of(geometry.samples, tail, filters);
  const double waits = stalled(product_of(std::max<std::int64_t>(tail, 1), std::min(filters, 4.0)));
  const double boxes = product_of(geometry.samples, Cut(geometry, problem.lanes, 1, false).boxes);
  const double blocks = product_of(ceil_div(geometry.channels * problem.lanes, 1024));
  const bool skips = problem.input.is_rectified && SparseBox::suits(plane, geometry.filters / (4 * problem.lanes));
  const double share =
      skips ? sparse_time(kRectifiedDensity, plane, geometry.channels, geometry.filters, problem.lanes) : 1;
  return Work{product_of(sums + tails * waits, geometry.channels, std::min(share, 1.0)),
              (sums + tails) * blocks,
              product_of(geometry.samples, tail, geometry.filters),
              product_of(boxes, geometry.channels),
              boxes * blocks * std::ceil(filters / 4),
              boxes,
              staged(problem)};
}

std::optional<Work> rounded_work(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  if (!problem.may_round || !suits(problem) || geometry.output_plane() < 2 * problem.lanes) return std::nullopt;
  const double vectors = product_of(geometry.samples, problem.vectors(geometry.output_plane()));
  const double boxes = product_of(geometry.samples, Cut(geometry, problem.lanes, 1, true).boxes);
  return Work{product_of(vectors, geometry.filters, geometry.channels),
              product_of(vectors, geometry.filters, ceil_div(geometry.channels, gemm::kLongestRounded)),
              product_of(vectors, geometry.channels),
              boxes,
              product_of(boxes, geometry.filters, geometry.channels),
              staged(problem)};
}

}  // namespace

constexpr Algorithm kPointwise = {"pointwise", work, [](const Convolution& convolution) { run(convolution, false); }};
constexpr Algorithm kRoundedPointwise = {"rounded_pointwise", rounded_work,
                                         [](const Convolution& convolution) { run(convolution, true); }, &kPointwise};

}  // namespace ortnorm::cpu::conv
