#include "cpu/conv/pointwise/products.h"

#include <algorithm>
#include <vector>

#include "cpu/conv/pointwise/sparse.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

// A target's places from `place` on. Its first row is that filter.
class ToTarget final : public Sink {
 public:
  ToTarget(const gemm::Target& whole, std::int64_t filter, std::int64_t place)
      : whole_(whole), filter_(filter), place_(place) {}

  gemm::Target target(Range filters, const gemm::Target& /*spare*/) override {
    return shifted(whole_, filters.first - filter_, place_);
  }

  void take(Range /*filters*/, const gemm::Target& /*target*/) override {}

 private:
  const gemm::Target& whole_;
  std::int64_t filter_;
  std::int64_t place_;
};

}  // namespace

Products::Products(const Convolution& convolution, bool rounds)
    : convolution_(convolution),
      rounded_(rounds ? convolution.rounded_filters() : nullptr),
      loops_(loops_for<PointwiseLoops>(convolution.isa)),
      kernels_(loops_for<gemm::Kernels>(convolution.isa)) {}

void Products::multiply(const Box& box, Range all, Sink& sink, std::int64_t batch) const {
  if (rounded_ != nullptr) return multiply_rounded(box, all, sink);
  const auto dense = [&](std::int64_t first, std::int64_t end) {
    if (first == end) return;
    multiply_dense(box, {0, box.places.count}, {first, end - first}, sink, batch,
                   workspace(Workspace::kTask, dense_floats(box)));
  };
  // As many of the filters as make whole panels skip the zeros of the box, if that pays.
  const std::int64_t first = ceil_div(all.first, panel_width_);
  const Range panels{first, all.end() / panel_width_ - first};
  if (!SparseBox::suits(convolution_.geometry.output_plane(), panels.count) ||
      !SparseBox::pays(box, panels.count * panel_width_, convolution_.isa) ||
      !convolution_.weights.finiteness.get(b_).holds) {
    return dense(all.first, all.end());
  }
  multiply_sparse(box, panels, sink);
  dense(all.first, first * panel_width_);
  dense(panels.end() * panel_width_, all.end());
}

void Products::multiply_dense(const Box& box, Range places, Range all, Sink& sink, std::int64_t batch,
                              float* scratch) const {
  const std::int64_t channels = box.channels;
  const std::int64_t block = streams_ ? channels : b_.k_block_vectors() * kernels_.lanes;
  const std::int64_t c_floats = panel_width_ * box.stride;
  const std::int64_t* const offsets = box.offsets.data();
  PointwiseSums sums{};
  sums.x = box.x + places.first;
  sums.places = places.count;
  sums.c = scratch;
  sums.x_stride = box.step;
  sums.b_end = b_.end();
  for (std::int64_t first = all.first; first < all.end(); first += sums.filters) {
    const std::int64_t panel = first / panel_width_;
    sums.filters = std::min({all.end(), (panel + 1) * panel_width_, first + batch}) - first;
    sums.target_rows = all.end() - first;
    sums.b_stride = b_.row_stride(panel);
    sums.packs = first == all.first;
    sums.looks_ahead = sums.packs && box.looks_ahead;
    const std::int64_t next = first + sums.filters == all.end() ? all.first : first + sums.filters;
    const float* const weights = b_.at(panel, 0, 0) + (first - panel * panel_width_);
    const gemm::Target target = sink.target({first, sums.filters}, bare_target(scratch + c_floats, box.stride));
    for (std::int64_t channel = 0; channel < channels; channel += block) {
      sums.k = std::min(block, channels - channel);
      const bool ends = channel + sums.k == channels;
      sums.offsets = offsets + channel;
      sums.gains = box.gains != nullptr ? box.gains + channel : nullptr;
      sums.a = scratch + 2 * c_floats + channel * places.count;
      sums.b = weights + channel * sums.b_stride;
      sums.accumulate = channel > 0;
      sums.target = ends ? &target : nullptr;
      sums.next_b = !ends ? sums.b + sums.k * sums.b_stride : b_.at(next / panel_width_, 0, 0);
      sums.next_x = !ends && sums.packs ? sums.x + offsets[channel + sums.k] : nullptr;
      (streams_ ? loops_.stream : loops_.sum)(sums);
    }
    sink.take({first, sums.filters}, target);
  }
}

void Products::multiply_sparse(const Box& box, Range all, Sink& sink) const {
  const SparseBox sparse(box, b_, convolution_.isa);
  const std::int64_t tiles = ceil_div(all.count, SparseBox::kMostPanels);
  for (std::int64_t tile = 0; tile < tiles; ++tile) {
    Range panels = part_of(all.count, tiles, tile);
    panels.first += all.first;
    const Range filters{panels.first * panel_width_, panels.count * panel_width_};
    const gemm::Target target = sink.target(filters, bare_target(sparse.scratch(), box.stride));
    sparse.multiply(panels, tile + 1 < tiles ? panels.end() : all.first, target);
    sink.take(filters, target);
  }
}

void Products::multiply_rounded(const Box& box, Range all, Sink& sink) const {
  constexpr std::int64_t kBatch = 48;  // whole register tiles and whole vectors, for any instruction set
  const RoundedWindows windows(
      *rounded_, 2 * kernels_.lanes,
      {box.x, box.offsets.data(), box.channels, box.places.count, rounded_->balance.of_data(), box.gains});
  float* const scratch = workspace(Workspace::kTask, kBatch * box.stride + dense_floats(box));
  std::vector<gemm::Span> spans;
  for (std::int64_t first = all.first; first < all.end(); first += kBatch) {
    const Range filters{first, std::min(kBatch, all.end() - first)};
    const gemm::Target target = sink.target(filters, bare_target(scratch, box.stride));
    spans.clear();
    const Range share = part_of(box.channels, ceil_div(all.count, kBatch), (first - all.first) / kBatch);
    for (std::int64_t channel = share.first; box.looks_ahead && channel < share.end(); ++channel) {
      spans.push_back(gemm::span_of(box.x + box.offsets.data()[channel] + box.places.count,
                                    box.places.count * std::int64_t{sizeof(float)}));
    }
    windows.multiply(filters, target, spans);
    for (const Range run : windows.refused) {  // These are summed again, in float32.
      ToTarget again(target, first, run.first);
      multiply_dense(box, run, filters, again, kBatch, scratch + kBatch * box.stride);
    }
    sink.take(filters, target);
  }
}

}  // namespace ortnorm::cpu::conv
