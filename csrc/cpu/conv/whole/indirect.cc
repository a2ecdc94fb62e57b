// Direct sums on whole planes, for those that are small beside the kernel's reach. The input is A as it is read, and a
// table says which of its places each tap adds to which outputs. So nothing is unfolded, and no padding is summed.
#include <algorithm>
#include <cmath>

#include "cpu/conv/flat.h"
#include "cpu/conv/whole/taps.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::int64_t kLargestPlane = 8192;
constexpr double kLargestBox = 1 << 22;  // floats of A
constexpr double kMostPairs = 1 << 17;   // of a box
// Each task reads its own copy of an A of up to this many floats, which is no slower than reading another core's.
constexpr std::int64_t kLargestCopy = 64 << 10;
constexpr std::int64_t kLargestOwn = 1 << 20;  // and of this many, if few threads share a box
constexpr std::int64_t kBoxM = 192;            // A box is as many samples as give about this many rows.
constexpr std::int64_t kWeightRows = 3;        // Reading the weights is like multiplying this many more rows.
constexpr std::int64_t kUnit = 2;              // blocks of filters. A register tile of one would wait for its loads.

// Taps that were packed together for Winograd's algorithm lie interleaved. If most of them are live, they are
// prefetched together, and their K blocks are shorter. Otherwise the processor follows each one's stride better on its
// own.
bool streams_together(const Geometry& geometry, std::int64_t together) {
  return together > 1 && 3 * geometry.live_taps() > 2 * geometry.taps();
}
std::int64_t short_block(std::int64_t lanes) { return 512 / (lanes * lanes); }  // vectors

// There are more than the caches ask for, if that gives each thread an equal share.
std::int64_t boxes_of(const Geometry& geometry, std::int64_t threads = 1) {
  const std::int64_t fewest = ceil_div(geometry.samples, ceil_div(kBoxM, geometry.output_plane()));
  return std::min(fewest > threads ? ceil_div(fewest, threads) * threads : threads / (threads / fewest),
                  geometry.samples);
}

// A is [channel blocks][samples][places] vectors, and so is the C of a task.
class Indirect {
 public:
  explicit Indirect(const Convolution& convolution) : convolution_(convolution) {}

  void run() const {
    const Pool& pool = convolution_.pool;
    const std::int64_t floats = blocks_ * a_block_stride_;
    if (floats <= kLargestCopy || (floats <= kLargestOwn && convolution_.threads <= 4 * boxes_)) {
      for_tasks({0, boxes_}, [&](Range samples) {
        float* const a = workspace(Workspace::kA, floats);
        read(samples, {0, blocks_}, a);
        return a;
      });
    } else {
      float* const a = workspace(Workspace::kA, floats);
      const std::int64_t readers = std::min(convolution_.threads, blocks_);
      for (std::int64_t box = 0; box < boxes_; ++box) {
        pool.for_each(readers, [&](std::int64_t task) { read(samples_of(box), part_of(blocks_, readers, task), a); });
        for_tasks({box, 1}, [a](Range /*samples*/) { return a; });
      }
    }
  }

 private:
  struct Cut {
    std::int64_t parts;   // of the filters
    std::int64_t pieces;  // of the outputs
  };

  Range samples_of(std::int64_t box) const { return part_of(geometry_.samples, boxes_, box); }

  // `a_of(samples)` gives a box's A.
  template <class F>
  void for_tasks(Range boxes, const F& a_of) const {
    const std::int64_t threads =
        threads_for(product_of(boxes.count, geometry_.live_taps(), box_samples_ * outputs_ + kWeightRows,
                               geometry_.channels, filter_blocks_),
                    convolution_.threads);
    const Cut cut = cut_for(boxes.count, threads);
    (threads > 1 ? convolution_.pool : Pool{}).for_each(boxes.count * cut.parts * cut.pieces, [&](std::int64_t task) {
      const Range samples = samples_of(boxes.first + task / (cut.parts * cut.pieces));
      const Range blocks = part_in_units(filter_blocks_, kUnit, cut.parts, task / cut.pieces % cut.parts);
      run_task(samples, blocks, part_of(outputs_, cut.pieces, task % cut.pieces), a_of(samples));
    });
  }

  Cut cut_for(std::int64_t boxes, std::int64_t threads) const {
    const std::int64_t units = ceil_div(filter_blocks_, kUnit);
    Cut best{1, 1};
    double least = HUGE_VAL;
    for (std::int64_t parts = 1; parts <= std::min(units, threads); ++parts) {
      const std::int64_t turns = ceil_div(boxes * parts, threads);
      const std::int64_t pieces = std::min(turns * threads / (boxes * parts), outputs_);
      const std::int64_t blocks = part_in_units(filter_blocks_, kUnit, parts, 0).count;  // the most of any part
      const double time = product_of(turns, blocks, ceil_div(outputs_, pieces) * box_samples_ + kWeightRows);
      if (time < least) {
        least = time;
        best = {parts, pieces};
      }
    }
    return best;
  }

  // What is written past one sample, the next overwrites.
  void read(Range samples, Range blocks, float* a) const {
    for (std::int64_t index = 0; index < samples.count; ++index) {
      flat_.reader.read_blocks(samples.first + index, blocks,
                               a + blocks.first * a_block_stride_ + index * inputs_ * lanes_, a_block_stride_);
    }
  }

  // `all` are blocks of filters.
  void run_task(Range samples, Range all, Range outputs, const float* a) const {
    const Pairs pairs(geometry_, samples.count, outputs, lanes_);
    const std::int64_t stride = staggered((samples.count * outputs.count + lanes_) * lanes_);
    // Small planes are written several panels at a time.
    const std::int64_t batch = std::max<std::int64_t>(4096 / (panel_blocks_ * stride), 1) * panel_blocks_;
    float* const c = workspace(Workspace::kTask, batch * stride);
    PairSums sums{};
    sums.a_block_stride = a_block_stride_;
    sums.c_block_stride = stride;
    for (Range blocks{all.first, 0}; blocks.end() < all.end();) {
      blocks = {blocks.end(), std::min(batch - blocks.end() % panel_blocks_, all.end() - blocks.end())};
      std::fill_n(c, blocks.count * stride, 0.0F);
      for (std::int64_t block = blocks.first; block < blocks.end(); block += sums.c_blocks) {
        sums.c = c + (block - blocks.first) * stride;
        sums.c_blocks = std::min(panel_blocks_ - block % panel_blocks_, blocks.end() - block);
        multiply(sums, pairs, a, block);
      }
      for (std::int64_t index = 0; index < samples.count; ++index)
        flat_.writer.write_blocks(samples.first + index, blocks, outputs, c + index * outputs.count * lanes_, stride);
    }
  }

  // From that block of filters on, within its panel. The weights are read in the order in which they lie, and each K
  // block prefetches the next.
  void multiply(PairSums& sums, const Pairs& pairs, const float* a, std::int64_t first_block) const {
    const std::int64_t panel = first_block / panel_blocks_;
    const std::int64_t together = b_.together();
    sums.b_stride = b_.row_stride(panel);
    for (std::int64_t set = 0; set < b_.sets(); ++set) {
      const Range taps{set * together, std::min(together, geometry_.taps() - set * together)};
      const std::int64_t count = pairs.of(taps.end()) - pairs.of(taps.first);
      if (count == 0) continue;
      if (together == 1 || streams_together_)
        sums.next_b_rate = sums.b_stride * std::int64_t{sizeof(float)} * 256 / count;
      for (std::int64_t block = 0; block < blocks_; block += k_vectors_) {
        const float* const weights = b_.at(panel, taps.first, block * lanes_);
        sums.a = a + block * a_block_stride_;
        sums.a_blocks = std::min(k_vectors_, blocks_ - block);
        const std::int64_t floats = sums.a_blocks * lanes_ * sums.b_stride;
        sums.next_b = reinterpret_cast<const char*>(b_.within(weights + floats, floats));
        sums.b = weights + (first_block - panel * panel_blocks_) * lanes_;
        for (std::int64_t tap = taps.first; tap < taps.end(); ++tap, sums.b += sums.b_stride / together) {
          sums.pairs = pairs.of(tap);
          sums.count = pairs.of(tap + 1) - sums.pairs;
          if (sums.count > 0) loops_.sum_pairs(sums);
        }
      }
    }
  }

  const Convolution& convolution_;
  const Geometry& geometry_ = convolution_.geometry;
  const Flat flat_{convolution_};
  const gemm::PackedB& b_ = convolution_.weights.packed;
  const WholeLoops& loops_ = loops_for<WholeLoops>(convolution_.isa);
  const std::int64_t lanes_ = loops_for<gemm::Kernels>(convolution_.isa).lanes;
  const std::int64_t blocks_ = ceil_div(geometry_.channels, lanes_);
  const bool streams_together_ = streams_together(geometry_, b_.together());
  const std::int64_t k_vectors_ = streams_together_ ? short_block(lanes_) : b_.k_block_vectors();
  const std::int64_t filter_blocks_ = ceil_div(geometry_.filters, lanes_);
  const std::int64_t panel_blocks_ = b_.panel(0).count;
  const std::int64_t inputs_ = geometry_.input_plane();
  const std::int64_t outputs_ = geometry_.output_plane();
  const std::int64_t boxes_ = boxes_of(geometry_, convolution_.threads);
  const std::int64_t box_samples_ = samples_of(0).count;
  const std::int64_t a_block_stride_ = staggered((inputs_ * box_samples_ + lanes_) * lanes_);
};

std::optional<Work> work(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const std::int64_t outputs = geometry.output_plane();
  if (geometry.groups > 1 || geometry.transposed || std::max(geometry.input_plane() / 4, outputs) > kLargestPlane)
    return std::nullopt;
  const std::int64_t boxes = boxes_of(geometry);
  const std::int64_t samples = ceil_div(geometry.samples, boxes);
  const double pairs = std::max(live_pairs(geometry), 1.0);
  if (product_of(std::max(geometry.channels, problem.lanes), geometry.input_plane(), samples) > kLargestBox ||
      product_of(pairs, samples) > kMostPairs) {
    return std::nullopt;
  }
  // A is not prefetched, so on a large plane there must be padding to gain from.
  if (outputs > 2 * kBoxM && pairs > 0.95 * product_of(outputs, geometry.live_taps())) return std::nullopt;
  const double blocks = problem.vectors(geometry.channels);
  const double filters = problem.vectors(geometry.filters);
  const double taps = product_of(geometry.live_taps());
  const double m = product_of(pairs, samples) / taps;
  const bool streams = streams_together(geometry, problem.scheme ? problem.scheme->taps() : 1);
  const double k_blocks = std::ceil(blocks / product_of(streams ? short_block(problem.lanes) : 16));
  const double weights = product_of(blocks, problem.lanes, filters, taps, boxes);
  const double waits = stalled(std::min(m, 6.0) * std::min(filters, 4.0));
  // Interleaved weights are waited for by few pairs.
  return Work{product_of(pairs, geometry.samples, blocks, problem.lanes, filters, waits),
              product_of(taps, boxes, k_blocks, std::ceil(filters / 4)),
              product_of(pairs, geometry.samples, k_blocks, filters),
              product_of(geometry.samples, blocks * static_cast<double>(geometry.input_plane() + 8) +
                                               filters * static_cast<double>(outputs + 8)),
              streams ? weights / m : 0,
              product_of(pairs, geometry.samples) + product_of(boxes, geometry.taps(), 8),
              problem.scheme && !streams ? weights : 0};
}

}  // namespace

constexpr Algorithm kIndirect = {"indirect", work, [](const Convolution& convolution) { Indirect(convolution).run(); }};

}  // namespace ortnorm::cpu::conv
