// Direct sums as a GEMM whose vectors run along the planes: M is the outputs' places, K the taps and one group's
// channels, and N that group's filters. Nothing is transposed, and no lane is idle for want of channels or filters.
#include <algorithm>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/planar/boxes.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

// Of K. A block's A and B stay in the first-level cache, and longer sums would round more.
constexpr std::int64_t kLongestBlock = 96;

Geometry flattened_if_pointwise(const Geometry& geometry) {
  return geometry.is_pointwise() ? geometry.flattened() : geometry;
}

// Whether rows of outputs go from the registers to Y, each on its own. Otherwise a box is summed as one run, which
// fills every vector, and is then stored, which takes as long as about 4 more terms.
bool stores_by_rows(std::int64_t columns, std::int64_t terms, std::int64_t lanes) {
  return columns >= 6 * lanes && (ceil_div(columns, lanes) * lanes - columns) * terms <= 4 * columns;
}

// A box keeps each rounded window whole, with all its taps, and less than a vector of them cannot gain.
bool has_roundable_windows(const Geometry& geometry, std::int64_t lanes) {
  return geometry.live_taps() == geometry.taps() && geometry.channels * geometry.taps() <= (1 << 14) &&
         product_of(geometry.samples, geometry.output_plane()) >= product_of(lanes);
}

// Where each element of a window is staged, in the order of a filter's weights.
std::vector<std::int64_t> window_offsets(const Geometry& geometry, const Staging& staging) {
  const auto& [depth, height, width] = geometry.axes;
  const std::int64_t taps = geometry.taps();
  std::vector<std::int64_t> offsets(geometry.channels * taps);
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    const std::int64_t row = tap / width.kernel;
    offsets[tap] = staging.offset(row / height.kernel, row % height.kernel, tap % width.kernel);
  }
  for (std::size_t k = taps; k < offsets.size(); ++k) offsets[k] = offsets[k - taps] + staging.channel_stride;
  return offsets;
}

class Planar {
 public:
  Planar(const Convolution& convolution, bool rounds) : convolution_(convolution), rounds_(rounds) {
    const auto& [depth, height, width] = geometry_.axes;
    const Range zs = geometry_.live_taps(kDepth);
    const Range ys = geometry_.live_taps(kHeight);
    const Range xs = geometry_.live_taps(kWidth);
    // The last panel may be narrower than the others, so its taps lie elsewhere.
    terms_.reserve(2 * zs.count * ys.count * xs.count);
    for (const std::int64_t panel : {std::int64_t{0}, b_.panels() - 1}) {
      for (std::int64_t z = zs.first; z < zs.end(); ++z) {
        for (std::int64_t y = ys.first; y < ys.end(); ++y) {
          for (std::int64_t x = xs.first; x < xs.end(); ++x) {
            terms_.push_back({staging_.offset(z, y, x),
                              b_.at(panel, (z * height.kernel + y) * width.kernel + x, 0) - b_.at(panel, 0, 0)});
          }
        }
      }
    }
    taps_ = static_cast<std::int64_t>(terms_.size()) / 2;
    block_channels_ = ceil_div(channels_, ceil_div(channels_, kLongestBlock));
    block_taps_ = ceil_div(taps_, ceil_div(taps_, kLongestBlock / block_channels_));
    k_blocks_ = ceil_div(taps_, block_taps_) * ceil_div(channels_, block_channels_);
    if (rounded_ != nullptr) offsets_ = window_offsets(geometry_, staging_);
  }

  void run() const {
    convolution_.pool.for_each(boxes_.count * boxes_.parts, [&](std::int64_t task) { run_task(task); });
  }

 private:
  // What one task works with.
  struct Task {
    Patch box;
    float* a;
    float* c;
    std::vector<gemm::Span> spans;
    std::optional<RoundedWindows> windows{};
  };

  static Extent extent_of(const Patch& box) { return {box[1], box[2], box[3]}; }

  void run_task(std::int64_t index) const {
    // Pools give a thread neighbouring tasks. Those share their groups, or else their box.
    const bool has_groups = geometry_.groups > 1;
    const Patch box = boxes_.box(has_groups ? index % boxes_.count : index / boxes_.parts);
    const std::int64_t part = has_groups ? index / boxes_.count : index % boxes_.parts;
    const Staging::Copies copies(staging_, extent_of(box));
    // Several small groups are staged at once.
    const std::int64_t batch =
        std::clamp<std::int64_t>(4096 / (channels_ * staging_.channel_stride), 1, geometry_.groups);
    float* const a = workspace(Workspace::kA, batch * channels_ * staging_.channel_stride);
    Task task{box,
              a,
              workspace(Workspace::kTask, (rounds_ ? 2 : 1) * panel_width_ * staggered(staging_.m(box) + lanes_)),
              {}};
    const Range groups = has_groups ? part_of(geometry_.groups, boxes_.parts, part) : Range{0, 1};
    const Range panels = has_groups ? Range{0, b_.panels()} : part_of(b_.panels(), boxes_.parts, part);
    const bool looks_ahead = geometry_.is_far(lanes_) && !has_groups && boxes_.parts == 1 && index + 1 < boxes_.count;
    const Patch next = looks_ahead ? boxes_.box(index + 1) : Patch{};
    const Extent next_source = looks_ahead ? geometry_.source_extent(extent_of(next)) : Extent{};
    for (std::int64_t group = groups.first; group < groups.end(); ++group) {
      const std::int64_t staged = (group - groups.first) % batch;
      if (staged == 0) {
        copies.run(reader_, loops_, box[0], {group * channels_, std::min(batch, groups.end() - group) * channels_}, a,
                   group == groups.first);
      }
      task.a = a + staged * channels_ * staging_.channel_stride;
      if (rounds_) {
        task.windows.emplace(
            *rounded_, 2 * lanes_,
            gemm::FloatPanel{task.a, offsets_.data(), channels_ * taps_, staging_.m(box), rounded_->balance.of_data()});
      }
      const std::int64_t end = std::min((group + 1) * filters_, panels.end() * panel_width_);
      for (std::int64_t first = std::max(group * filters_, panels.first * panel_width_); first < end;) {
        const Range filters{first, std::min(end - first, panel_width_ - first % panel_width_)};
        const std::int64_t panel = first / panel_width_;
        task.spans.clear();
        if (!rounds_ && !has_groups && panel + 1 < panels.end()) {
          task.spans.push_back(gemm::span_of(b_.at(panel + 1, 0, 0), b_.panel_bytes(panel + 1)));
        }
        for (std::int64_t sample = next[0].first; sample < next[0].end(); ++sample) {
          reader_.prefetch(sample, part_of(channels_, panels.count, panel), next_source, task.spans);
        }
        if (looks_ahead && box[0].count == 1) writer_.prefetch(box[0].first, filters, extent_of(box), task.spans);
        run_panel(task, filters);
        first = filters.end();
      }
    }
  }

  void run_panel(Task& task, Range filters) const {
    const auto& [samples, slice, rows, columns] = task.box;
    const auto& [depth, height, width] = geometry_.axes;
    const std::int64_t place = (slice.first * height.output + rows.first) * width.output + columns.first;
    const std::int64_t m = staging_.m(task.box);
    const bool is_one_run =
        samples.count == 1 && (rows.count == 1 || (staging_.pitch == width.output && columns.count == width.output));
    const bool suits_a_target = task.windows ? m >= 2 * lanes_ && task.windows->refused.empty() : m >= lanes_;
    const bool by_rows =
        !is_one_run && !task.windows && samples.count == 1 && stores_by_rows(columns.count, channels_ * taps_, lanes_);
    if (writer_.has_target() && (by_rows || (is_one_run && suits_a_target))) {
      const gemm::Target target = writer_.target(samples.first, filters.first, place);
      task.windows ? task.windows->multiply(filters, target, task.spans)
                   : multiply(task, filters, by_rows ? rows.count : 1, by_rows ? columns.count : m, &target);
      return writer_.complete(samples.first, filters, {place, columns.count}, rows.count);
    }
    const std::int64_t whole = ceil_div(m, lanes_) * lanes_;
    task.windows ? multiply_rounded(task, *task.windows, filters, whole) : multiply(task, filters, 1, whole, nullptr);
    for (std::int64_t index = 0; index < samples.count; ++index) {
      writer_.write_planar(samples.first + index, filters, {place, columns.count}, rows.count,
                           task.c + index * staging_.sample_stride, staggered(whole), staging_.pitch);
    }
  }

  // The outputs that rounding refuses are taken from the sums in float32.
  void multiply_rounded(Task& task, const RoundedWindows& windows, Range filters, std::int64_t m) const {
    const std::int64_t stride = staggered(m);
    windows.multiply(filters, bare_target(task.c, stride), task.spans);
    if (windows.refused.empty()) return;
    Task exact{task.box, task.a, task.c + panel_width_ * stride, {}};
    multiply(exact, filters, 1, m, nullptr);
    for (std::int64_t row = 0; row < filters.count * stride; row += stride) {
      for (const Range run : windows.refused)
        std::copy_n(exact.c + row + run.first, run.count, task.c + row + run.first);
    }
  }

  // That many staged rows, of `m` outputs each. Several need a target.
  void multiply(Task& task, Range filters, std::int64_t rows, std::int64_t m, const gemm::Target* target) const {
    const std::int64_t panel = filters.first / panel_width_;
    gemm::Prefetch prefetch = gemm::prefetch_during(task.spans, rows * k_blocks_ * filters.count * (m / lanes_));
    gemm::PlanarProduct product{};
    product.a_stride = staging_.channel_stride;
    product.b_stride = b_.row_stride(panel);
    product.c = task.c;
    product.c_stride = staggered(m);
    product.m = m;
    product.first_column = filters.first % panel_width_;
    product.columns = filters.count;
    product.prefetch = task.spans.empty() ? nullptr : &prefetch;
    if (target == nullptr) return sum_blocks(product, task.a, panel, nullptr);
    for (std::int64_t row = 0; row < rows; ++row) {
      const gemm::Target its = shifted(*target, 0, row * geometry_.axes[kWidth].output);
      sum_blocks(product, task.a + row * staging_.pitch, panel, &its);
    }
  }

  void sum_blocks(gemm::PlanarProduct& product, const float* a, std::int64_t panel, const gemm::Target* target) const {
    const gemm::PlanarTerm* const terms = &terms_[panel + 1 == b_.panels() ? taps_ : 0];
    product.accumulate = false;
    std::int64_t left = k_blocks_;
    for (std::int64_t tap = 0; tap < taps_; tap += block_taps_) {
      for (std::int64_t channel = 0; channel < channels_; channel += block_channels_) {
        product.a = a + channel * product.a_stride;
        product.b = b_.at(panel, 0, channel);
        product.terms = terms + tap;
        product.terms_end = terms + std::min(tap + block_taps_, taps_);
        product.k = std::min(block_channels_, channels_ - channel);
        product.target = --left == 0 ? target : nullptr;
        kernels_.planar.run(product);
        product.accumulate = true;
      }
    }
  }

  const Convolution& convolution_;
  const bool rounds_;
  const Geometry geometry_ = flattened_if_pointwise(convolution_.geometry);
  const Reader reader_{geometry_, convolution_.input, convolution_.isa};
  const Writer writer_{geometry_, convolution_.output, convolution_.isa};
  const gemm::PackedB& b_ = convolution_.weights.packed;
  const gemm::Kernels& kernels_ = loops_for<gemm::Kernels>(convolution_.isa);
  const Loops& loops_ = loops_for<Loops>(convolution_.isa);
  const std::int64_t lanes_ = kernels_.lanes;
  const std::int64_t panel_width_ = kernels_.interleaved.columns;
  const std::int64_t channels_ = geometry_.channels / geometry_.groups;  // of a group
  const std::int64_t filters_ = geometry_.filters / geometry_.groups;
  const Boxes boxes_{geometry_, lanes_, convolution_.threads, rounds_};
  const Staging staging_{geometry_, boxes_.largest(), boxes_.shares(), lanes_};
  std::vector<gemm::PlanarTerm> terms_;
  std::vector<std::int64_t> offsets_;
  const RoundedFilters* const rounded_ = rounds_ ? convolution_.rounded_filters() : nullptr;
  std::int64_t taps_;
  std::int64_t block_channels_;
  std::int64_t block_taps_;
  std::int64_t k_blocks_;
};

template <bool Rounds>
std::optional<Work> work(const Problem& problem) {
  if (problem.geometry.transposed) return std::nullopt;
  const Geometry geometry = flattened_if_pointwise(problem.geometry);
  if (Rounds && !(problem.may_round && has_roundable_windows(geometry, problem.lanes))) return std::nullopt;
  const Boxes boxes(geometry, problem.lanes, 1, Rounds);
  const auto [samples, rows, columns] = boxes.largest();
  const Staging staging(geometry, boxes.largest(), boxes.shares(), problem.lanes);
  const std::int64_t channels = geometry.channels / geometry.groups;
  const std::int64_t filters = geometry.filters / geometry.groups;
  const std::int64_t taps = geometry.live_taps();
  // As many boxes as would cover the outputs if all were the largest.
  const double count = product_of(geometry.samples, geometry.output_plane()) / product_of(samples, rows, columns);
  const double vectors = problem.vectors(staging.m(boxes.box(0)));
  const double sums = product_of(count, vectors, geometry.filters);
  const double tile = product_of(std::min(vectors, 8.0), std::min(filters, problem.lanes / 2));
  const double products = product_of(sums, channels, taps, stalled(tile));
  const double staged = product_of(count, geometry.channels, staging.channel_stride);
  const bool stores_sums = samples == 1 && (rows == 1 || staging.pitch == columns ||
                                            (!Rounds && stores_by_rows(columns, channels * taps, problem.lanes)));
  const double runs = staged / static_cast<double>(staging.pitch) +
                      product_of(count, geometry.filters, stores_sums ? 0 : samples * rows);
  // These are written piecemeal.
  const double short_rows = columns < problem.lanes ? product_of(count, geometry.filters, samples, rows) : 0;
  const double rectangles = product_of(count, samples, staging.rectangles());
  if (Rounds) {
    return Work{product_of(sums, channels, taps),
                product_of(sums, ceil_div(channels * taps, gemm::kLongestRounded)),
                staged / static_cast<double>(problem.lanes),
                runs,
                product_of(count, vectors, channels, taps),
                rectangles,
                product_of(boxes.count, geometry.filters, channels, taps),
                short_rows};
  }
  // A last column on its own, and a tap that is not aligned, each wait for loads.
  const double loads =
      products * (static_cast<double>(filters % 2) / static_cast<double>(filters) + (taps > 1 ? 0.1 : 0));
  // Each box reads the weights again. Those that are packed for Winograd's algorithm lie apart.
  const double readings = problem.scheme ? product_of(boxes.count) : product_of(boxes.count - 1, 0.35);
  const double weights = product_of(readings, geometry.filters, channels, taps);
  return Work{products,
              product_of(sums, ceil_div(channels * taps, kLongestBlock)) + product_of(sums, taps) / 8,
              staged / static_cast<double>(problem.lanes),
              runs,
              loads,
              product_of(boxes.count, geometry.groups + 8) + 1.5 * rectangles,
              weights,
              short_rows};
}

template <bool Rounds>
void run(const Convolution& convolution) {
  Planar(convolution, Rounds).run();
}

}  // namespace

constexpr Algorithm kPlanar = {"planar", work<false>, run<false>};
constexpr Algorithm kRoundedPlanar = {"rounded_planar", work<true>, run<true>, &kPlanar};

}  // namespace ortnorm::cpu::conv
