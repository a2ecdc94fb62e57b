// Direct sums on whole planes, for those that are small beside the kernel's reach. The input is A as it is read: each
// tap multiplies the runs of consecutive outputs for which it reads consecutive inputs, and no padding.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/reader.h"
#include "cpu/conv/whole/taps.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kLargestPlane = 8192;
constexpr double kLargestBox = 1 << 22;          // floats of A
constexpr std::int64_t kBoxM = 192;              // A box is as many samples as give about this many rows.
constexpr std::int64_t kWaveBytes = 512 << 10;   // of A, for each thread
constexpr std::int64_t kSmallestTask = 1 << 14;  // vector multiply-adds, with a vector of weights counted as several

// Taps that were packed together for Winograd's algorithm share their cache lines, so they share a K block too. That is
// then short, to stay in the first-level cache, but still long enough to pay for a call. In vectors.
std::int64_t shared_block(std::int64_t together, std::int64_t lanes) {
  return std::max(1280 / (together * lanes * lanes), 32 / lanes);
}

class Runs {
 public:
  explicit Runs(const Convolution& convolution) : convolution_(convolution) {
    box_samples_ = ceil_div(geometry_.samples, ceil_div(geometry_.samples, ceil_div(kBoxM, outputs_)));
    a_block_stride_ = staggered((inputs_ * box_samples_ + lanes_) * lanes_);
    c_block_stride_ = staggered((outputs_ * box_samples_ + lanes_) * lanes_);
    find_runs();
  }

  void run() const {
    const Pool& pool = convolution_.pool;
    const std::int64_t boxes = ceil_div(geometry_.samples, box_samples_);
    const std::int64_t box_floats = blocks_ * a_block_stride_;
    const std::int64_t wave = std::clamp<std::int64_t>(kWaveBytes * convolution_.threads / (box_floats * 4), 1, boxes);
    float* const a = workspace(Workspace::kA, wave * box_floats);
    const std::int64_t work = static_cast<std::int64_t>(tap_ends_.size()) * (outputs_ * box_samples_ + 3) *
                              geometry_.channels * b_.panel(b_.panels() - 1).end();
    for (std::int64_t first = 0; first < boxes; first += wave) {
      const std::int64_t count = std::min(wave, boxes - first);
      const std::int64_t threads = ceil_div(convolution_.threads, count);  // for each box
      const std::int64_t readers =
          std::clamp<std::int64_t>(blocks_ * inputs_ * box_samples_ / 1024, 1, std::min(threads, blocks_));
      pool.for_each(count * readers, [&](std::int64_t task) {
        read(samples_of(first + task / readers), part_of(blocks_, readers, task % readers),
             a + task / readers * box_floats);
      });
      const std::int64_t wanted = std::clamp<std::int64_t>(work / kSmallestTask, 1, threads);
      const std::int64_t parts = wanted == 1 ? 1 : b_.panels();
      std::int64_t pieces = 1;  // of the outputs
      while (!balanced(parts * pieces, wanted) && outputs_ * box_samples_ >= 8 * (pieces + 1) && pieces < outputs_)
        ++pieces;
      pool.for_each(count * parts * pieces, [&](std::int64_t task) {
        const std::int64_t box = task / (parts * pieces);
        run_panels(samples_of(first + box), part_of(b_.panels(), parts, task / pieces % parts),
                   part_of(outputs_, pieces, task % pieces), a + box * box_floats);
      });
    }
  }

 private:
  struct Run {
    std::int64_t input;  // a position
    Range outputs;
  };
  struct Tap {
    std::int64_t index;
    std::size_t end;  // of its runs
  };

  Range samples_of(std::int64_t box) const {
    return {box * box_samples_, std::min(box_samples_, geometry_.samples - box * box_samples_)};
  }

  // A row's inputs are ordered by their remainder of the stride, so that a tap reads consecutive positions.
  void find_runs() {
    const auto& [depth, height, width] = geometry_.axes;
    if (geometry_.is_pointwise()) {
      runs_.push_back({0, {0, outputs_}});
      tap_ends_.push_back({0, 1});
      for (std::int64_t place = 0; box_samples_ > 1 && place < inputs_; ++place)
        positions_.push_back(place * box_samples_ * lanes_);
      return;
    }
    positions_.resize(inputs_);
    std::int64_t position = 0;
    for (std::int64_t row = 0; row < inputs_; row += width.input) {
      for (std::int64_t first = 0; first < std::min(width.stride, width.input); ++first) {
        for (std::int64_t x = first; x < width.input; x += width.stride) positions_[row + x] = position++;
      }
    }
    const Sources sources(geometry_);
    for (std::int64_t tap = 0; tap < geometry_.taps(); ++tap) {
      const std::size_t begin = runs_.size();
      const std::int64_t tap_x = tap % width.kernel;
      const std::int64_t tap_y = tap / width.kernel % height.kernel;
      const std::int64_t tap_z = tap / width.kernel / height.kernel;
      for (std::int64_t z = 0; z < depth.output; ++z) {
        for (std::int64_t y = 0; y < height.output; ++y) {
          const std::int64_t from_z = sources.at(kDepth, tap_z, z);
          const std::int64_t from_y = sources.at(kHeight, tap_y, y);
          for (std::int64_t x = 0; from_z != kPadding && from_y != kPadding && x < width.output; ++x) {
            const std::int64_t from_x = sources.at(kWidth, tap_x, x);
            if (from_x == kPadding) continue;
            add(begin, positions_[(from_z * height.input + from_y) * width.input + from_x],
                (z * height.output + y) * width.output + x);
          }
        }
      }
      if (runs_.size() > begin) tap_ends_.push_back({tap, runs_.size()});
    }
    for (std::int64_t& each : positions_) each *= box_samples_ * lanes_;
  }

  void add(std::size_t begin, std::int64_t input, std::int64_t output) {
    if (runs_.size() > begin && runs_.back().outputs.end() == output &&
        runs_.back().input + runs_.back().outputs.count == input) {
      ++runs_.back().outputs.count;
    } else {
      runs_.push_back({input, {output, 1}});
    }
  }

  // A is [channel blocks][positions][samples] vectors. A last box that has fewer samples repeats one.
  void read(Range samples, Range blocks, float* a) const {
    const bool is_dense = box_samples_ == 1 && geometry_.axes[kWidth].stride == 1;
    for (std::int64_t index = 0; index < box_samples_; ++index) {
      reader_.read_blocks(samples.first + std::min(index, samples.count - 1), blocks,
                          is_dense ? nullptr : positions_.data(), a + blocks.first * a_block_stride_ + index * lanes_,
                          a_block_stride_);
    }
  }

  void run_panels(Range samples, Range panels, Range outputs, const float* a) const {
    // Small planes are written several panels at a time.
    const std::int64_t panel_floats = b_.panel(0).count * c_block_stride_;
    const std::int64_t batch = std::max<std::int64_t>(4096 / panel_floats, 1);
    float* const c = workspace(Workspace::kTask, batch * panel_floats);
    for (std::int64_t first = panels.first; first < panels.end(); first += batch) {
      const std::int64_t end = std::min(first + batch, panels.end());
      for (std::int64_t panel = first; panel < end; ++panel) {
        multiply(panel, outputs, a, c + (panel - first) * panel_floats);
      }
      const Range blocks{b_.panel(first).first, b_.panel(end - 1).end() - b_.panel(first).first};
      for (std::int64_t index = 0; index < samples.count; ++index) {
        writer_.write_blocks(samples.first + index, blocks, outputs,
                             c + (outputs.first * box_samples_ + index) * lanes_, c_block_stride_,
                             box_samples_ * lanes_);
      }
    }
  }

  void multiply(std::int64_t panel, Range outputs, const float* a, float* c) const {
    const std::int64_t row = box_samples_ * lanes_;
    gemm::Prefetch none;
    gemm::Product product{};
    product.a_k_stride = a_block_stride_;
    product.c_n_stride = c_block_stride_;
    product.batch = 1;
    product.n_vectors = b_.panel(panel).count;
    product.prefetch = &none;
    const bool starts_whole = !runs_.empty() && runs_[0].outputs.count == outputs_;
    for (std::int64_t block = 0; !starts_whole && block < product.n_vectors; ++block) {
      std::fill_n(c + block * c_block_stride_ + outputs.first * row, outputs.count * row, 0.0F);
    }
    const bool is_together = b_.together() > 1;
    product.b_together = b_.together();
    const auto taps = static_cast<std::int64_t>(tap_ends_.size());
    const std::int64_t k_vectors = is_together ? shared_block(b_.together(), lanes_) : b_.k_block_vectors();
    const std::int64_t k_blocks = ceil_div(blocks_, k_vectors);
    const auto step_of = [&](std::int64_t step) {
      return is_together ? std::pair{step % taps, step / taps} : std::pair{step / k_blocks, step % k_blocks};
    };
    for (std::int64_t step = 0; step < taps * k_blocks; ++step) {
      const auto [tap, k_block] = step_of(step);
      const std::int64_t block = k_block * k_vectors;
      product.k_vectors = std::min(k_vectors, blocks_ - block);
      product.b = b_.matrix(panel, tap_ends_[tap].index) + block * lanes_ * b_.row_stride(panel);
      // The weights that follow in memory are prefetched: the next step's, or the next K block's over all the taps.
      const std::int64_t floats = product.k_vectors * lanes_ * b_.row_stride(panel);
      if (!is_together || tap == 0) {
        product.m = (is_together ? ceil_div(pairs_ * outputs.count, outputs_) : outputs.count) * box_samples_;
        gemm::prefetch_b(product, product.b + floats, floats, 1);
      }
      product.accumulate = step > 0 || !starts_whole;
      for (std::size_t index = tap == 0 ? 0 : tap_ends_[tap - 1].end; index < tap_ends_[tap].end; ++index) {
        const Run& run = runs_[index];
        const std::int64_t first = std::max(run.outputs.first, outputs.first);
        product.m = (std::min(run.outputs.end(), outputs.end()) - first) * box_samples_;
        if (product.m <= 0) continue;
        product.a = a + block * a_block_stride_ + (run.input + first - run.outputs.first) * row;
        product.next_a = product.a + product.m * lanes_;
        product.c = c + first * row;
        kernels_.interleaved.run(product);
      }
    }
  }

  const Convolution& convolution_;
  const Geometry& geometry_ = convolution_.geometry;
  const Geometry flat_ = geometry_.flattened();
  const Reader reader_{flat_, convolution_.input, convolution_.isa};
  const Writer writer_{flat_, convolution_.output, convolution_.isa};
  const gemm::PackedB& b_ = convolution_.weights.packed;
  const gemm::Kernels& kernels_ = loops_for<gemm::Kernels>(convolution_.isa);
  const std::int64_t lanes_ = kernels_.lanes;
  const std::int64_t blocks_ = ceil_div(geometry_.channels, lanes_);
  const std::int64_t inputs_ = geometry_.input_plane();
  const std::int64_t outputs_ = geometry_.output_plane();
  std::int64_t box_samples_;
  std::int64_t a_block_stride_;
  std::int64_t c_block_stride_;
  std::vector<std::int64_t> positions_;  // of each input place in a block of A, in floats
  const std::int64_t pairs_ = static_cast<std::int64_t>(live_pairs(geometry_));
  std::vector<Run> runs_;
  std::vector<Tap> tap_ends_;
};

std::optional<Work> work(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const std::int64_t outputs = geometry.output_plane();
  if (geometry.groups > 1 || geometry.transposed || std::max(geometry.input_plane() / 4, outputs) > kLargestPlane)
    return std::nullopt;
  if (product_of(geometry.channels, geometry.input_plane(), std::min(geometry.samples, ceil_div(kBoxM, outputs))) >
      kLargestBox)
    return std::nullopt;
  const double blocks = problem.vectors(geometry.channels);
  const double filters = problem.vectors(geometry.filters);
  const double pairs = std::max(live_pairs(geometry), 1.0);
  const std::int64_t boxes = ceil_div(geometry.samples, ceil_div(kBoxM, outputs));
  const double runs = geometry.is_pointwise()
                          ? 1
                          : std::max(product_of(live_pairs(geometry, kDepth), live_pairs(geometry, kHeight),
                                                geometry.live_taps(kWidth).count),
                                     1.0);
  const double m = product_of(pairs, geometry.samples) / product_of(runs, boxes);
  const double k_blocks =
      std::ceil(blocks / product_of(problem.scheme ? shared_block(problem.scheme->taps(), problem.lanes) : 16));
  const double weights = product_of(blocks, problem.lanes, filters, geometry.live_taps(), boxes);
  const double waits = stalled(m * std::min(filters, 4.0));
  // Weights that lie apart are waited for in a short run, and most of their lines are not prefetched if taps are dead.
  return Work{product_of(pairs, geometry.samples, blocks, problem.lanes, filters, waits),
              product_of(runs, boxes, k_blocks, std::ceil(filters / 4)),
              product_of(pairs, geometry.samples, k_blocks, filters),
              product_of(geometry.samples, blocks * static_cast<double>(geometry.input_plane() + 8) +
                                               filters * static_cast<double>(outputs + 8)),
              problem.scheme ? weights / (m * m * m) : 0,
              geometry.is_pointwise() ? 0 : product_of(outputs, geometry.taps()),
              problem.scheme && geometry.live_taps() < geometry.taps() ? weights : 0};
}

}  // namespace

constexpr Algorithm kRuns = {"runs", work, [](const Convolution& convolution) { Runs(convolution).run(); }};

}  // namespace ortnorm::cpu::conv
