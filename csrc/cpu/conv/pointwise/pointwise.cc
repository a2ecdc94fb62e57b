// A 1x1 convolution as one GEMM for each sample. X is read where it lies, Y is stored from the registers, and no lane
// is idle for want of places.
#include <algorithm>
#include <cmath>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/pointwise/loops.h"
#include "cpu/conv/reader.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

// A box's A stays in the second-level cache, unless that leaves too few strips to pay for reading the weights.
constexpr std::int64_t kBoxFloats = 64 << 10;
constexpr std::int64_t kFewestStrips = 4;
constexpr std::int64_t kMostStrips = 24;
constexpr std::int64_t kSmallestTask = 1 << 14;  // vector multiply-adds, with a vector of weights counted as several

// A task is one box of a sample's places, by one part of the filters. No choice here changes the order of a sum.
struct Cut {
  Cut(const Geometry& geometry, std::int64_t lanes, std::int64_t panel_width, std::int64_t threads)
      : strip(PointwiseLoops::kStripVectors * lanes),
        strips(std::max<std::int64_t>((geometry.output_plane() + lanes) / strip, 1)),
        boxes(ceil_div(strips, std::clamp(kBoxFloats / (geometry.channels * strip), kFewestStrips, kMostStrips))),
        unit(geometry.output_plane() < strip ? panel_width : lanes),
        units(ceil_div(geometry.filters, unit)) {
    const double work =
        product_of(geometry.samples, geometry.output_plane() + 6, geometry.channels + 8, geometry.filters);
    threads = static_cast<std::int64_t>(std::clamp(work / product_of(lanes, kSmallestTask), 1.0, product_of(threads)));
    const std::int64_t fewest = boxes;
    double best = HUGE_VAL;
    for (std::int64_t tried = 1; threads > 1 && tried <= std::min(units, threads); ++tried) {
      const std::int64_t rounds = ceil_div(geometry.samples * fewest * tried, threads);
      const std::int64_t cut = std::clamp(rounds * threads / (geometry.samples * tried), fewest, strips);
      // Reading the weights is like multiplying a few more places, and reading X like a few more filters.
      const double time = product_of(ceil_div(geometry.samples * cut * tried, threads),
                                     ceil_div(strips, cut) * strip + 4, ceil_div(units, tried) * unit + 4);
      if (time < best) {
        best = time;
        boxes = cut;
        parts = tried;
      }
    }
  }

  std::int64_t strip;
  std::int64_t strips;  // of a plane; the last box takes what is left
  std::int64_t boxes;   // of a plane
  std::int64_t unit;    // of filters
  std::int64_t units;
  std::int64_t parts = 1;
};

class Pointwise {
 public:
  explicit Pointwise(const Convolution& convolution) : convolution_(convolution) {}

  void run() const {
    const std::int64_t boxes = geometry_.samples * cut_.boxes;
    if (convolution_.threads == 1) return run_task(0, {0, boxes});
    convolution_.pool.for_each(boxes * cut_.parts,
                               [&](std::int64_t task) { run_task(task / boxes, {task % boxes, 1}); });
  }

 private:
  void run_task(std::int64_t part, Range boxes) const {
    const Range units = part_of(cut_.units, cut_.parts, part);
    const std::int64_t first = units.first * cut_.unit;
    const Range filters{first, std::min(units.end() * cut_.unit, geometry_.filters) - first};
    for (std::int64_t box = boxes.first; box < boxes.end(); ++box) {
      const Range strips = part_of(cut_.strips, cut_.boxes, box % cut_.boxes);
      const std::int64_t end = strips.end() == cut_.strips ? plane_ : strips.end() * cut_.strip;
      run_box(box / cut_.boxes, {strips.first * cut_.strip, end - strips.first * cut_.strip}, filters);
    }
  }

  void run_box(std::int64_t sample, Range places, Range all) const {
    static constexpr float kNothing[4 * kMaxLanes] = {};
    const std::int64_t channels = geometry_.channels;
    const std::int64_t stride = staggered(places.count + lanes_);
    const std::int64_t c_floats = panel_width_ * stride;
    float* const c = workspace(Workspace::kTask, 2 * c_floats + (in_place_ ? 1 : 2) * channels * stride);
    float* const unrounded = c + c_floats;
    float* const a = unrounded + c_floats;
    Scratch<const float*, 16384> planes(channels);
    find_planes(sample, places, a + channels * stride, stride, planes.data());
    const float* const gains = in_place_ ? input_.by_channel(sample, 0).gain : nullptr;
    PointwiseSums sums{};
    sums.at = in_place_ ? places.first : 0;
    sums.places = places.count;
    sums.c = c;
    sums.x_stride = in_place_ ? plane_ : stride;
    for (std::int64_t first = all.first; first < all.end(); first += sums.filters) {
      const std::int64_t panel = first / panel_width_;
      sums.filters = std::min(all.end(), (panel + 1) * panel_width_) - first;
      sums.b_stride = b_.row_stride(panel);
      const bool is_last = first + sums.filters == all.end();
      const gemm::Target target = writer_.has_target()
                                      ? writer_.target(sample, first, places.first)
                                      : gemm::Target{unrounded, stride, nullptr, kNothing, Activation::kNone};
      const float* const weights = b_.at(panel, 0, 0) + (first - panel * panel_width_);
      for (std::int64_t channel = 0; channel < channels; channel += block_) {
        sums.k = std::min(block_, channels - channel);
        const bool ends = channel + sums.k == channels;
        sums.planes = &planes[channel];
        sums.gains = gains != nullptr ? gains + channel : nullptr;
        sums.packs = first == all.first;
        sums.a = a + channel * places.count;
        sums.b = weights + channel * sums.b_stride;
        sums.accumulate = channel > 0;
        sums.target = ends ? &target : nullptr;
        sums.next_b =
            !ends ? sums.b + sums.k * sums.b_stride : b_.at(is_last ? all.first / panel_width_ : panel + 1, 0, 0);
        // Pools give a thread neighbouring tasks, so it is likely to get the next box too.
        sums.next_x = nullptr;
        if (!ends && sums.packs) sums.next_x = planes[channel + sums.k] + sums.at;
        if (ends && is_last && in_place_ && places.end() < plane_) sums.next_x = planes[0] + places.end();
        loops_.sum(sums);
      }
      if (writer_.has_target()) {
        writer_.complete(sample, {first, sums.filters}, places, 1);
      } else {
        writer_.write_planar(sample, {first, sums.filters}, places, 1, unrounded, stride, places.count);
      }
    }
  }

  // An input that needs more than a gain is first normalized into `staged`.
  void find_planes(std::int64_t sample, Range places, float* staged, std::int64_t stride, const float** planes) const {
    const std::int64_t channels = geometry_.channels;
    if (in_place_ && input_.is_joined()) {
      for (std::int64_t i = 0; i < channels; ++i) planes[i] = static_cast<const float*>(input_.plane(sample, i));
      return;
    }
    if (!in_place_) reader_.read_planar(sample, {0, channels}, places, staged, stride);
    const float* const first = in_place_ ? static_cast<const float*>(input_.plane(sample, 0)) : staged;
    for (std::int64_t i = 0, step = in_place_ ? plane_ : stride; i < channels; ++i) planes[i] = first + i * step;
  }

  const Convolution& convolution_;
  const Geometry geometry_ = convolution_.geometry.flattened();
  const Prologue& input_ = convolution_.input;
  const Reader reader_{geometry_, input_, convolution_.isa};
  const Writer writer_{geometry_, convolution_.output, convolution_.isa};
  const gemm::PackedB& b_ = convolution_.weights.packed;
  const PointwiseLoops& loops_ = loops_for<PointwiseLoops>(convolution_.isa);
  const std::int64_t lanes_ = loops_for<gemm::Kernels>(convolution_.isa).lanes;
  const std::int64_t panel_width_ = loops_for<gemm::Kernels>(convolution_.isa).interleaved.columns;
  const std::int64_t plane_ = geometry_.output_plane();
  const std::int64_t block_ = b_.k_block_vectors() * lanes_;
  const bool in_place_ = input_.is_plain() || input_.is_scaled();
  const Cut cut_{geometry_, lanes_, panel_width_, convolution_.threads};
};

std::optional<Work> work(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  if (!geometry.is_pointwise() || geometry.groups > 1) return std::nullopt;
  const std::int64_t plane = geometry.output_plane();
  const std::int64_t columns = problem.lanes / 2;  // of a strip's tile
  const std::int64_t vectors = plane < 16 ? 0 : plane / problem.lanes;
  const std::int64_t tail = plane - vectors * problem.lanes;
  const double filters = problem.vectors(geometry.filters);
  const double sums = product_of(geometry.samples, vectors, ceil_div(geometry.filters, columns), columns);
  const double tails = product_of(geometry.samples, tail, filters);
  const double boxes = product_of(geometry.samples, Cut(geometry, problem.lanes, 4 * problem.lanes, 1).boxes);
  const double blocks = product_of(ceil_div(geometry.channels, 128));
  return Work{product_of(sums, geometry.channels) +
                  product_of(tails, geometry.channels,
                             stalled(product_of(std::max<std::int64_t>(tail, 1), std::min(filters, 4.0)))),
              (sums + tails) * blocks,
              product_of(geometry.samples, tail, geometry.filters),
              product_of(geometry.samples, tail + 1, geometry.channels),
              boxes * blocks * std::ceil(filters / 4),
              boxes};
}

}  // namespace

constexpr Algorithm kPointwise = {"pointwise", work,
                                  [](const Convolution& convolution) { Pointwise(convolution).run(); }};

}  // namespace ortnorm::cpu::conv
