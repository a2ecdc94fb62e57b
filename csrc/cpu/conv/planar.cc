// A 1x1 convolution as one GEMM whose vectors run along the planes: M is the places of all samples, K the channels and
// N the filters. Nothing is transposed.
#include <algorithm>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/reader.h"
#include "cpu/gemm/prefetch.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::conv {
namespace {

// A strip of M stays in the second-level cache, unless that leaves too few vectors to pay for reading the weights.
constexpr std::int64_t kStripBytes = 256 << 10;
constexpr std::int64_t kFewestVectors = 9;
constexpr std::int64_t kMostVectors = 48;

class Planar {
 public:
  explicit Planar(const Convolution& convolution) : convolution_(convolution) {
    const std::int64_t threads = convolution.threads;
    const std::int64_t fitting = kStripBytes / (k_ * lanes_ * kernel_.element_bytes);
    strips_ = ceil_div(m_vectors_, std::clamp(fitting, kFewestVectors, kMostVectors));
    if (const std::int64_t more = ceil_div(strips_, threads) * threads;
        !balanced(strips_, threads) && m_vectors_ >= more * kFewestVectors) {
      strips_ = more;
    }
    while (parts_ < n_vectors_ && !balanced(strips_ * parts_, threads)) ++parts_;
  }

  void run() const {
    convolution_.pool.for_each(strips_ * parts_, [&](std::int64_t task) { run_task(task); });
  }

 private:
  // Some filters of one strip. Tasks that share a strip each pack it, which costs little more than reading a copy that
  // another core has made.
  void run_task(std::int64_t task) const {
    const Range places = strip(task / parts_);
    const Range n_vectors = part_of(n_vectors_, parts_, task % parts_);
    const std::int64_t vectors = ceil_div(places.count, lanes_);
    const std::int64_t stride = staggered((vectors + 1) * lanes_);
    float* const a = workspace(Workspace::kA, (k_ + kernel_.columns) * stride);
    float* const c = a + k_ * stride;
    pack_a(places, a, stride);

    const std::int64_t first = n_vectors.first * lanes_;
    const std::int64_t end = std::min(n_vectors.end() * lanes_, geometry_.filters);
    const std::int64_t steps = ceil_div(end - first, kernel_.columns);
    const std::int64_t width = kernels_.interleaved.columns;  // of a panel
    const bool moves_on = (task + 1) % parts_ == 0 && task + 1 < strips_ * parts_;
    const Range next = moves_on ? strip((task + 1) / parts_) : Range{0, 0};
    std::vector<gemm::Span> spans;
    for (std::int64_t step = 0; step < steps; ++step) {
      const Range filters{first + step * kernel_.columns, kernel_.columns};
      const std::int64_t panel = filters.first / width;
      const std::int64_t column = filters.first % width;
      // Each step fetches its own outputs, and its share of the next panel and of the next strip.
      spans.clear();
      for_samples(places, [&](auto sample, Range run, auto) { writer_.prefetch_planar(sample, filters, run, spans); });
      if (b_.panel(panel).end() < n_vectors.end()) {
        const std::int64_t share = b_.row_stride(panel + 1) * k_ / width;
        spans.push_back(
            gemm::span_of(b_.at(panel + 1, 0, 0) + column * share, kernel_.columns * share * kernel_.element_bytes));
      }
      for_samples(next, [&](auto sample, Range run, auto) {
        reader_.prefetch(sample, part_of(geometry_.channels, steps, step), {{{0, 1}, {0, 1}, run}}, spans);
      });
      const gemm::Prefetch prefetch = gemm::prefetch_during(spans, k_ * kernel_.columns * vectors * 3 / 4);
      gemm::PlanarProduct product{a,  stride,  b_.at(panel, 0, 0) + column, b_.row_stride(panel), c, stride, vectors,
                                  k_, prefetch};
      kernel_.run(product);
      for_samples(places,
                  [&](auto sample, Range run, auto at) { writer_.write_planar(sample, filters, run, c + at, stride); });
    }
  }

  void pack_a(Range places, float* a, std::int64_t stride) const {
    for_samples(places, [&](auto sample, Range run, auto at) { reader_.read_planar(sample, run, a + at, stride); });
    std::fill_n(a + geometry_.channels * stride, (k_ - geometry_.channels) * stride, 0.0F);
    // Stale numbers in the last vector's spare lanes could be denormal, and slow.
    if (const std::int64_t spare = -places.count & (lanes_ - 1); spare != 0) {
      for (std::int64_t k = 0; k < geometry_.channels; ++k) std::fill_n(a + k * stride + places.count, spare, 0.0F);
    }
  }

  Range strip(std::int64_t index) const {
    const Range vectors = part_of(m_vectors_, strips_, index);
    const std::int64_t first = vectors.first * lanes_;
    return {first, std::min(vectors.end() * lanes_, geometry_.samples * plane_) - first};
  }

  // Calls f(sample, its places, where they are in the strip).
  template <class F>
  void for_samples(Range places, const F& f) const {
    for (std::int64_t at = places.first; at < places.end();) {
      const Range run{at % plane_, std::min(plane_ - at % plane_, places.end() - at)};
      f(at / plane_, run, at - places.first);
      at += run.count;
    }
  }

  const Convolution& convolution_;
  const Geometry geometry_ = convolution_.geometry.flattened();
  const Reader reader_{geometry_, convolution_.input, convolution_.isa};
  const Writer writer_{geometry_, convolution_.output, convolution_.isa};
  const gemm::PackedB& b_ = convolution_.weights.packed;
  const gemm::Kernels& kernels_ = loops_for<gemm::Kernels>(convolution_.isa);
  const gemm::Microkernel<gemm::PlanarProduct>& kernel_ = kernels_.planar;
  const std::int64_t lanes_ = kernels_.lanes;
  const std::int64_t plane_ = geometry_.input_plane();
  const std::int64_t k_ = ceil_div(geometry_.channels, kernel_.k_interleave) * kernel_.k_interleave;
  const std::int64_t n_vectors_ = ceil_div(geometry_.filters, lanes_);
  const std::int64_t m_vectors_ = ceil_div(geometry_.samples * plane_, lanes_);
  std::int64_t strips_;
  std::int64_t parts_ = 1;  // of N
};

// With narrower vectors than AVX-512's, a register tile reads more for each multiply-add than the second-level cache
// gives, which only pays for a few filters. On small planes, too many lanes would be idle.
bool suits(const Convolution& convolution) {
  const Geometry& geometry = convolution.geometry;
  const auto& kernels = loops_for<gemm::Kernels>(convolution.isa);
  const std::int64_t lanes = kernels.lanes;
  const std::int64_t places = geometry.samples * geometry.input_plane();
  return geometry.is_pointwise() && (lanes == kMaxLanes || geometry.filters <= kernels.planar.columns) &&
         geometry.input_plane() >= lanes && places * 8 >= ceil_div(places, lanes) * lanes * 7;
}

}  // namespace

const Algorithm kPlanar = {suits, [](const Convolution& convolution) { Planar(convolution).run(); }};

}  // namespace ortnorm::cpu::conv
