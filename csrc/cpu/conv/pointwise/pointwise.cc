// A 1x1 convolution as one GEMM for each sample. X is read where it lies, and Y is stored from the registers.
#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/pointwise/cut.h"
#include "cpu/conv/pointwise/loops.h"
#include "cpu/conv/pointwise/sparse.h"
#include "cpu/conv/reader.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr double kRectifiedDensity = 0.55;    // Most layers of a trained ResNet-50 have less.
constexpr std::int64_t kRoundedFilters = 36;  // at a time: whole register tiles, for any instruction set

class Pointwise {
 public:
  explicit Pointwise(const Convolution& convolution) : convolution_(convolution) {}

  void run() const {
    Cut(geometry_, lanes_, convolution_.threads, false)
        .for_each(convolution_.pool,
                  [&](std::int64_t sample, Range places, Range filters) { multiply(box_of(sample, places), filters); });
  }

  void run_rounded(const gemm::Balance& balance) const {
    const RoundedFilters& rounded =
        convolution_.weights.rounded_filters.get(b_, balance, geometry_, convolution_.isa, convolution_.pool);
    Cut(geometry_, lanes_, convolution_.threads, true)
        .for_each(convolution_.pool, [&](std::int64_t sample, Range places, Range filters) {
          // The places that rounding refuses are summed again, in float32.
          for (const Range run : multiply_rounded(box_of(sample, places), filters, rounded))
            multiply(box_of(sample, {places.first + run.first, run.count}), filters);
        });
  }

 private:
  Box box_of(std::int64_t sample, Range places) const { return {convolution_, reader_, sample, places}; }

  // Calls sum(target). A Y that is not float32 gets its sums through `scratch`.
  template <class Sum>
  void write(const Box& box, Range filters, float* scratch, Sum sum) const {
    if (writer_.has_target()) {
      sum(writer_.target(box.sample, filters.first, box.places.first));
      return writer_.complete(box.sample, filters, box.places, 1);
    }
    sum(bare_target(scratch, box.stride));
    writer_.write_planar(box.sample, filters, box.places, 1, scratch, box.stride, box.places.count);
  }

  void multiply_dense(const Box& box, Range all) const {
    const std::int64_t c_floats = panel_width_ * box.stride;
    float* const c = workspace(Workspace::kTask, 2 * c_floats + channels_ * box.stride);
    const std::int64_t* const offsets = box.offsets.data();
    PointwiseSums sums{};
    sums.x = box.x;
    sums.places = box.places.count;
    sums.c = c;
    sums.x_stride = box.step;
    for (std::int64_t first = all.first, panel = first / panel_width_; first < all.end();
         first += sums.filters, ++panel) {
      sums.filters = std::min(all.end(), (panel + 1) * panel_width_) - first;
      sums.b_stride = b_.row_stride(panel);
      sums.packs = first == all.first;
      const bool is_last = first + sums.filters == all.end();
      const float* const weights = b_.at(panel, 0, 0) + (first - panel * panel_width_);
      write(box, {first, sums.filters}, c + c_floats, [&](const gemm::Target& target) {
        for (std::int64_t channel = 0; channel < channels_; channel += block_) {
          sums.k = std::min(block_, channels_ - channel);
          const bool ends = channel + sums.k == channels_;
          sums.offsets = offsets + channel;
          sums.gains = box.gains != nullptr ? box.gains + channel : nullptr;
          sums.a = c + 2 * c_floats + channel * box.places.count;
          sums.b = weights + channel * sums.b_stride;
          sums.accumulate = channel > 0;
          sums.target = ends ? &target : nullptr;
          sums.next_b =
              !ends ? sums.b + sums.k * sums.b_stride : b_.at(is_last ? all.first / panel_width_ : panel + 1, 0, 0);
          sums.next_x = !ends && sums.packs ? box.x + offsets[channel + sums.k] : nullptr;
          (streams_ ? loops_.stream : loops_.sum)(sums);
        }
      });
    }
  }

  // As many of those filters as make whole panels skip the zeros of the box, if that pays.
  void multiply(const Box& box, Range all) const {
    const std::int64_t first = ceil_div(all.first, panel_width_);
    const Range panels{first, all.end() / panel_width_ - first};
    if (streams_ || panels.count < SparseBox::kFewestPanels ||
        !SparseBox::pays(box, panels.count * panel_width_, convolution_.isa) ||
        !convolution_.weights.finiteness.get(b_).holds) {
      return multiply_dense(box, all);
    }
    multiply_sparse(box, panels);
    multiply_dense(box, {all.first, first * panel_width_ - all.first});
    multiply_dense(box, {panels.end() * panel_width_, all.end() - panels.end() * panel_width_});
  }

  void multiply_sparse(const Box& box, Range all) const {
    const SparseBox sparse(box, b_, convolution_.isa);
    const std::int64_t tiles = ceil_div(all.count, SparseBox::kMostPanels);
    for (std::int64_t tile = 0; tile < tiles; ++tile) {
      Range panels = part_of(all.count, tiles, tile);
      panels.first += all.first;
      const Range filters{panels.first * panel_width_, panels.count * panel_width_};
      write(box, filters, sparse.scratch(), [&](const gemm::Target& target) {
        sparse.multiply(panels, tile + 1 < tiles ? panels.end() : all.first, target);
      });
    }
  }

  // Returns the runs of the box's places that it refuses.
  std::vector<Range> multiply_rounded(const Box& box, Range all, const RoundedFilters& rounded) const {
    const RoundedWindows windows(
        rounded, 2 * lanes_,
        {box.x, box.offsets.data(), channels_, box.places.count, rounded.balance.of_data(), box.gains});
    float* const scratch = workspace(Workspace::kTask, kRoundedFilters * box.stride);
    std::vector<gemm::Span> none;
    for (std::int64_t first = all.first; first < all.end(); first += kRoundedFilters) {
      const Range filters{first, std::min(kRoundedFilters, all.end() - first)};
      write(box, filters, scratch, [&](const gemm::Target& target) { windows.multiply(filters, target, none); });
    }
    return windows.refused;
  }

  const Convolution& convolution_;
  const Geometry geometry_ = convolution_.geometry.flattened();
  const Reader reader_{geometry_, convolution_.input, convolution_.isa};
  const Writer writer_{geometry_, convolution_.output, convolution_.isa};
  const gemm::PackedB& b_ = convolution_.weights.packed;
  const PointwiseLoops& loops_ = loops_for<PointwiseLoops>(convolution_.isa);
  const std::int64_t lanes_ = loops_for<gemm::Kernels>(convolution_.isa).lanes;
  const std::int64_t panel_width_ = loops_for<gemm::Kernels>(convolution_.isa).interleaved.columns;
  const std::int64_t channels_ = geometry_.channels;
  const bool streams_ = geometry_.output_plane() < PointwiseLoops::kFewestForStrips;
  const std::int64_t block_ = streams_ ? channels_ : b_.k_block_vectors() * lanes_;
};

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
  const std::int64_t panels = geometry.filters / (4 * problem.lanes);
  const bool skips = problem.input.is_rectified && vectors > 0 && panels >= SparseBox::kFewestPanels;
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

void run_rounded(const Convolution& convolution) {
  if (const auto& balance = convolution.weights.balance) Pointwise(convolution).run_rounded(*balance);
}

}  // namespace

constexpr Algorithm kPointwise = {"pointwise", work,
                                  [](const Convolution& convolution) { Pointwise(convolution).run(); }};
constexpr Algorithm kRoundedPointwise = {"rounded_pointwise", rounded_work, run_rounded, &kPointwise};

}  // namespace ortnorm::cpu::conv
