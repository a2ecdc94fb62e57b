#include "cpu/norm/prologue/prologue.h"

#include <algorithm>

#include "cpu/norm/rescue.h"
#include "cpu/norm/statistics/spread.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu {
namespace {

// Stages all of Sum, and gives the moments of each of `sets` equal parts of it. Without sets it only stages.
std::vector<Moments> measure(const NormPlan& plan, const Source& source, std::int64_t sets, const Context& context) {
  const std::int64_t element = size_of(plan.in.x.type);
  const std::int64_t length = plan.shape.count() / std::max<std::int64_t>(sets, 1);
  const std::int64_t size = std::min(length, (std::int64_t{64} << 10) / element);
  const std::int64_t pieces = ceil_div(length, size);
  const auto moments = loops_for<Kernels, float>(context.isa, plan.in.x.type).moments;
  const Spread spread = spread_of(plan);
  std::vector<Moments> all(std::max<std::int64_t>(sets, 1) * pieces);
  context.pool.for_ranges(
      std::max<std::int64_t>(sets, 1) * pieces, size * element, [&](std::int64_t first, std::int64_t count) {
        for (std::int64_t piece = first; piece < first + count; ++piece) {
          const std::int64_t set = piece / pieces * length;
          const std::int64_t end = set + std::min((piece % pieces + 1) * size, length);
          for (std::int64_t at = set + piece % pieces * size; at < end;) {
            const Tile run = source.stage(Region::dense(at, 1, std::min(end - at, source.extent(at))));
            if (sets > 0) all[piece].merge(moments(run.x, run.width, spread));
            at += run.width;
          }
        }
      });
  for (std::int64_t set = 0; set < sets; ++set) {
    all[set] = all[set * pieces];
    for (std::int64_t piece = 1; piece < pieces; ++piece) all[set].merge(all[set * pieces + piece]);
  }
  all.resize(sets);
  return all;
}

// The statistics over the channels at each place of `x`, which is dense.
void measure_places(const NormPlan& plan, const void* x, Statistics<float> all, const Context& context) {
  const std::int64_t plane = plan.spatial();
  const std::int64_t channels = plan.channels();
  const std::int64_t element = size_of(plan.in.x.type);
  const Kernels<float>& kernels = loops_for<Kernels, float>(context.isa, plan.in.x.type);
  const Spread spread = spread_of(plan);
  const std::int64_t strips = ceil_div(plane, kMaxColumnsAtOnce);
  const std::int64_t bytes = channels * std::min(plane, kMaxColumnsAtOnce) * element;
  context.pool.for_ranges(plan.outer * strips, bytes, [&](std::int64_t first, std::int64_t tasks) {
    for (std::int64_t task = first; task < first + tasks; ++task) {
      const std::int64_t sample = task / strips;
      const std::int64_t at = task % strips * kMaxColumnsAtOnce;
      const Tile tile{advance(x, (sample * channels * plane + at) * element), channels,
                      std::min(kMaxColumnsAtOnce, plane - at), plane};
      measure_columns(kernels, spread, tile, element, all + (sample * plane + at));
      forget_means(plan, all + (sample * plane + at), tile.width);
    }
  });
}

}  // namespace

Prologue::Prologue(const NormPlan& plan, void* sum, const Context& context, const ConstantMaps* constant)
    : plan_(plan), loops_(loops_for<PrologueLoops>(context.isa)) {
  const Kind kind = plan.config.kind();
  if (plan.shape.count() == 0) return;  // A convolution may still have padding to read.
  const bool is_measured = kind == Kind::kGroup || kind == Kind::kInstance;
  // The statistics of a place are taken down a column of one tensor.
  const bool reads_sum = plan.adds_or_repeats() || (kind == Kind::kPlace && !plan.in.more.empty());
  if (sum == nullptr && (reads_sum || (is_measured && Source::always_stages(plan)))) {
    sum = own_sum_.reserve(plan.shape.count() * size_of(type()));
  }
  Outputs outputs;
  outputs[Out::kSum] = sum;
  const Source source(plan, outputs, context.isa);
  std::vector<Moments> sets;
  if (is_measured || sum != nullptr) sets = measure(plan, source, is_measured ? plan.outer * plan.groups : 0, context);

  set_planes(reads_sum ? sum : plan.in.x.data, plan.spatial());
  if (!reads_sum && !plan.in.more.empty()) {
    joined_.reserve(plan.channels());
    join(plan.in.x);
    for (const Tensor& part : plan.in.more) join(part);
  }
  if (kind == Kind::kPlace) {
    const std::int64_t count = plan.outer * plan.spatial();
    float* const all = place_statistics_.reserve(3 * count);
    measure_places(plan, plane(0, 0), {all, all + count, all + 2 * count}, context);
    places_ = {all, all + count, all + 2 * count};
  }
  if (kind == Kind::kNone && plan.config.activation == Activation::kNone && !plan.in.mod_scale) return;
  if (constant != nullptr) maps_ = constant->find(plan, context.isa);
  if (maps_ == nullptr) maps_ = &own_maps_.emplace(plan, sets, context.isa);
  if (type() == DType::kFloat32) rescue(source, context.isa);
}

Prologue::Prologue(const Prologue& norm, const float* planes, std::int64_t plane)
    : plan_(norm.plan_), loops_(norm.loops_), type_(DType::kFloat32) {
  set_planes(planes, plane);
}

ChannelMap Prologue::by_channel(std::int64_t sample, std::int64_t channel) const {
  if (maps_ == nullptr) return {};
  const float* const center = &maps_->values[sample * maps_->sample_step + channel];
  const std::size_t size = maps_->values.size() / 3;
  return {center, center + size, center + 2 * size, plan_.config.activation, plan_.config.alpha};
}

PlaceMap Prologue::by_place(std::int64_t sample, std::int64_t place) const {
  if (places_.inv_std == nullptr) return {};
  const std::int64_t at = sample * plan_.spatial() + place;
  return {places_.center + at, places_.rest + at, places_.inv_std + at};
}

void Prologue::read(std::int64_t sample, std::int64_t channel, std::int64_t place, std::int64_t count,
                    float* to) const {
  const void* const x = advance(plane(sample, channel), place * size_of(type()));
  float whole[kMaxLanes];
  copy({&x, 1, count, by_channel(sample, channel), by_place(sample, place), count < kMaxLanes ? whole : to, 0});
  if (count < kMaxLanes) std::copy_n(whole, count, to);
}

void Prologue::set_planes(const void* data, std::int64_t plane) {
  plane_bytes_ = plane * size_of(type());
  first_ = {static_cast<const char*>(data), plan_.channels() * plane_bytes_};
  joined_.clear();
}

void Prologue::join(const Tensor& part) {
  const std::int64_t channels = part.shape[1];
  joined_.resize(joined_.size() + channels);
  Channel* const added = joined_.data() + joined_.size() - channels;
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    added[channel] = {static_cast<const char*>(part.data) + channel * plane_bytes_, channels * plane_bytes_};
  }
}

// If a set's map leaves float32's range, the norm's result is written out after all, and that set's is replaced.
void Prologue::rescue(const Source& source, const Isa& isa) {
  const Rescue rescue(plan_, source);
  for (const std::int64_t set : maps_->extremes) {
    if (plan_.config.kind() == Kind::kBatch) {
      rescue.keep_given(set);
    } else {
      rescue.keep_measured(set);
    }
  }
  const std::int64_t places = places_.inv_std == nullptr ? 0 : plan_.outer * plan_.spatial();
  int are_ordinary = 1;  // This loop is vectorized.
  for (std::int64_t place = 0; place < places; ++place)
    are_ordinary &= static_cast<int>(is_ordinary(places_.inv_std[place]));
  for (std::int64_t place = 0; are_ordinary == 0 && place < places; ++place) {
    if (!is_ordinary(places_.inv_std[place])) rescue.keep_measured(place);
  }
  if (rescue.is_empty()) return;

  float* const y = rescued_.reserve(plan_.shape.count());
  for (std::int64_t index = 0; index < plan_.outer * plan_.channels(); ++index) {
    read(index / plan_.channels(), index % plan_.channels(), 0, plan_.spatial(), y + index * plan_.spatial());
  }
  Outputs outputs;
  outputs[Out::kY] = y;
  rescue.write(outputs, DType::kFloat32, nullptr, isa);
  set_planes(y, plan_.spatial());
  maps_ = nullptr;
  places_ = {};
}

}  // namespace ortnorm::cpu
