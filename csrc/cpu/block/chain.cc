#include "cpu/block/chain.h"

#include <algorithm>

#include "cpu/block/bands.h"
#include "cpu/block/means.h"
#include "cpu/block/sinks.h"
#include "cpu/conv/flat.h"
#include "cpu/conv/pointwise/cut.h"
#include "cpu/conv/pointwise/products.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::block {
namespace {

using conv::Box;
using conv::Convolution;
using conv::Geometry;

constexpr std::int64_t kBatchFloats = 8 << 10;  // of an expansion, before the depthwise convolution reads them

std::int64_t lanes_of(const Convolution& convolution) { return loops_for<gemm::Kernels>(convolution.isa).lanes; }

// A 1x1 link.
struct Pointwise : conv::Flat {
  explicit Pointwise(const Link& link)
      : Flat(link.convolution), convolution(link.convolution), products(convolution, link.rounds) {}

  Box box_of(std::int64_t sample, Range places) const { return {convolution, reader, sample, places}; }

  // From planes that hold those places alone.
  void project(std::int64_t sample, Range places, const float* planes, const float* gains) const {
    conv::ToY sink(writer, sample, places);
    products.multiply({convolution, planes, places, gains}, {0, geometry.filters}, sink);
  }

  const Convolution& convolution;
  const conv::Products products;
};

// The links up to the depthwise convolution.
class Front {
 public:
  Front(const Chain& chain, const Link& depthwise)
      : convolution(depthwise.convolution),
        bands(convolution.geometry, chain.expand ? chain.expand->convolution.geometry.channels : 0),
        gate_(chain.gate) {
    if (chain.expand) expand_.emplace(*chain.expand);
    if (gate_) means_.emplace(bands, convolution.isa);
    double products = 0;
    for (const auto* link : {&chain.expand, &chain.depthwise, &chain.project}) {
      if (*link) products += conv::effort_of((*link)->convolution.geometry, lanes_of(convolution));
    }
    threads = conv::threads_for(products, convolution.threads);
  }

  // Calls f(sample, band, part) for that many parts of each band.
  template <class F>
  void for_each(std::int64_t parts, const F& f) const {
    (threads > 1 ? convolution.pool : Pool{})
        .for_each(convolution.geometry.samples * parts * bands.count, [&](std::int64_t task) {
          f(task / (parts * bands.count), task % bands.count, task / bands.count % parts);
        });
  }

  Range places_of(std::int64_t band) const {
    const Range rows = bands.rows_of(bands.slabs_of(band));
    const std::int64_t width = convolution.geometry.axes[conv::kWidth].output;
    return {rows.first * width, rows.count * width};
  }

  void sum(std::int64_t sample, std::int64_t band, Range channels, conv::Sink& last) {
    std::optional<Means::Tap> tap;
    conv::Sink& sink = means_ ? tap.emplace(*means_, sample, bands.slabs_of(band), last) : last;
    const conv::Rows rows(convolution.geometry, convolution.isa, 0, bands.rows_of(bands.slabs_of(band)));
    if (!expand_) return conv::RowSums(convolution).read_and_sum(rows, sample, channels, sink);
    const std::int64_t lanes = lanes_of(convolution);
    ToDepthwise through(expand_->writer, convolution, rows, sink);
    expand_->products.multiply(expand_->box_of(sample, rows.reads[0]), channels, through,
                               std::max<std::int64_t>(kBatchFloats / (rows.copied_floats * lanes), 1) * lanes);
  }

  const float* gains() { return means_ ? gate_(means_->merge()) : nullptr; }

  const Convolution& convolution;
  const conv::Flat flat{convolution};
  Bands bands;
  std::int64_t threads;

 private:
  const Gate& gate_;
  std::optional<Pointwise> expand_;
  std::optional<Means> means_;
};

bool run_pair(const Link& first, const Link& second) {
  const Pointwise expand(first);
  const Pointwise project(second);
  const conv::Cut cut(project.geometry, lanes_of(first.convolution), first.convolution.threads,
                      first.rounds || second.rounds);
  if (cut.parts > 1) return false;
  cut.for_each(first.convolution.pool, [&](std::int64_t sample, Range places, Range /*filters*/) {
    float* const planes = workspace(Workspace::kBand, expand.geometry.filters * places.count);
    ToPlanes sink(expand.writer, planes, places.count);
    expand.products.multiply(expand.box_of(sample, places), {0, expand.geometry.filters}, sink);
    project.project(sample, places, planes, nullptr);
  });
  return true;
}

bool run_in_bands(Front& front, const Pointwise& project, bool is_gated) {
  if (!front.bands.cut_whole(front.threads)) return false;
  const Geometry& geometry = project.geometry;
  const auto sum = [&](std::int64_t sample, std::int64_t band, float* planes) {
    ToPlanes sink(front.flat.writer, planes, front.places_of(band).count);
    front.sum(sample, band, {0, geometry.channels}, sink);
  };
  if (!is_gated) {
    front.for_each(1, [&](std::int64_t sample, std::int64_t band, std::int64_t /*part*/) {
      const Range places = front.places_of(band);
      float* const planes = workspace(Workspace::kBand, geometry.channels * places.count);
      sum(sample, band, planes);
      project.project(sample, places, planes, nullptr);
    });
    return true;
  }
  // The gains need all bands. Each waits as one piece of memory, which no other thread comes near.
  auto* const all = static_cast<float*>(front.convolution.output.y);
  const auto planes = [&](std::int64_t sample, std::int64_t band) {
    return all + (sample * geometry.output_plane() + front.places_of(band).first) * geometry.channels;
  };
  front.for_each(1, [&](std::int64_t sample, std::int64_t band, std::int64_t /*part*/) {
    sum(sample, band, planes(sample, band));
  });
  const float* const gains = front.gains();
  front.for_each(1, [&](std::int64_t sample, std::int64_t band, std::int64_t /*part*/) {
    project.project(sample, front.places_of(band), planes(sample, band), gains + sample * geometry.channels);
  });
  return true;
}

}  // namespace

// If the filter is one piece, a band reads one run of places. With less padding than taps, that run has as many places
// as the band, which rounding needs.
bool suits_a_chain(const Geometry& depthwise) {
  const auto& [depth, height, width] = depthwise.axes;
  const auto shrinks = [](const conv::Axis& axis) { return axis.before + axis.after < axis.kernel; };
  return depthwise.spatial_axes == 2 && conv::Pieces(depthwise).count == 1 && shrinks(height) && shrinks(width) &&
         depthwise.output_plane() >= 2 * kMaxLanes;
}

bool run_whole(const Chain& chain) {
  if (!chain.project) return false;
  if (!chain.depthwise) return chain.expand && run_pair(*chain.expand, *chain.project);
  Front front(chain, *chain.depthwise);
  return run_in_bands(front, Pointwise(*chain.project), chain.gate != nullptr);
}

const float* run_up_to_projection(const std::optional<Link>& expand, const Link& depthwise, const Gate& gate) {
  const Chain chain{expand, depthwise, std::nullopt, gate};
  Front front(chain, depthwise);
  const std::int64_t channels = front.flat.geometry.channels;
  const std::int64_t lanes = lanes_of(front.convolution);
  const std::int64_t parts = front.bands.cut_with_channels(front.threads, lanes);
  front.for_each(parts, [&](std::int64_t sample, std::int64_t band, std::int64_t part) {
    conv::ToY sink(front.flat.writer, sample, front.places_of(band));
    front.sum(sample, band, part_in_units(channels, lanes, parts, part), sink);
  });
  return front.gains();
}

}  // namespace ortnorm::cpu::block
