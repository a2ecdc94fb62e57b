#include "cpu/norm_conv/prologue.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/norm/rescue.h"
#include "cpu/norm/source.h"
#include "cpu/norm/spread.h"
#include "cpu/norm/table.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu::conv {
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

// BatchNorm's, as if they had been measured on one element.
std::vector<Moments> given_moments(const NormPlan& plan, const Isa& isa) {
  Scratch<double> mean_room;
  Scratch<double> var_room;
  const double* mean = expand(isa, plan.in.mean, plan.in.mean.shape, mean_room);
  const double* var = expand(isa, plan.in.var, plan.in.var.shape, var_room);
  std::vector<Moments> all(plan.channels());
  for (std::int64_t channel = 0; channel < plan.channels(); ++channel) all[channel] = {1, mean[channel], var[channel]};
  return all;
}

}  // namespace

Prologue::Prologue(const NormPlan& plan, void* sum, const Context& context)
    : plan_(plan), input_{plan.in.x.type, {}, {}, {}, {}, plan.config.activation, plan.config.alpha} {
  const Kind kind = plan.config.kind();
  const bool measured = kind == Kind::kGroup || kind == Kind::kInstance;
  const bool empty = plan.shape.count() == 0;
  std::vector<Moments> sets;
  // The statistics of a place are taken down a column of one tensor.
  const bool reads_sum = plan.adds_or_repeats() || (kind == Kind::kPixel && !plan.in.more.empty());
  if (!empty && (measured || sum != nullptr || reads_sum)) {
    if (sum == nullptr && (reads_sum || Source::always_stages(plan)))
      sum = spare_.reserve(plan.shape.count() * size_of(input_.type));
    Outputs outputs;
    outputs[Out::kSum] = sum;
    sets = measure(plan, Source(plan, outputs, context.isa), measured ? plan.outer * plan.groups : 0, context);
  }
  input_.channels.reserve(plan.channels());
  if (kind == Kind::kPixel && !empty) {
    places_.emplace(plan, reads_sum ? sum : plan.in.x.data, context);
    input_.places = places_->places();
    input_.plane = plan.spatial();
    add_channels(places_->data(), plan.channels());
  } else if (reads_sum) {
    add_channels(sum, plan.channels());
  } else {
    add_channels(plan.in.x.data, plan.in.x.shape[1]);
    for (const Tensor& part : plan.in.more) add_channels(part.data, part.shape[1]);
  }
  if (empty || (kind == Kind::kNone && input_.activation == Activation::kNone)) return;
  if (kind == Kind::kBatch) sets = given_moments(plan, context.isa);
  std::vector<Standard> standards;
  standards.reserve(sets.size());
  for (const Moments& set : sets) standards.push_back(standard_of(set));
  if (input_.type == DType::kFloat32) rescue(standards);
  set_maps(context.isa, standards);
}

Prologue::Standard Prologue::standard_of(const Moments& set) const {
  return {set.mean, 1 / std::sqrt(set.variance() + plan_.config.epsilon)};
}

// A set whose map would leave float32's range, such as [3e38, -3e38], is standardized in double, in a copy of the data.
// The other sets keep their bits.
void Prologue::rescue(std::vector<Standard>& sets) {
  const auto fits = [](const Standard& set) { return is_ordinary(static_cast<float>(set.inv_std)); };
  if (std::all_of(sets.begin(), sets.end(), fits)) return;
  const std::int64_t plane = plan_.spatial();
  const std::int64_t sample_floats = plan_.channels() * plane;
  float* const copy = rescued_.reserve(plan_.shape.count());
  for (std::int64_t sample = 0; sample < plan_.outer; ++sample) {
    for (std::int64_t index = 0; index < plan_.channels(); ++index) {
      const Input::Channel& channel = input_.channels[index];
      std::copy_n(reinterpret_cast<const float*>(channel.data + sample * channel.sample_bytes), plane,
                  copy + sample * sample_floats + index * plane);
    }
  }
  input_.channels.clear();
  add_channels(copy, plan_.channels());

  // A measured set is one run of the copy. BatchNorm's has a run in each sample.
  const bool given = plan_.config.kind() == Kind::kBatch;
  const std::int64_t length = sample_floats / plan_.groups;
  float* run = copy;
  for (Standard& set : sets) {
    float* const first = std::exchange(run, run + length);
    if (fits(set)) continue;
    if (!given) {
      Moments again{};
      for (std::int64_t at = 0; at < length; ++at) again.merge({1, first[at], 0});
      set = standard_of(again);
    }
    for (std::int64_t sample = 0; sample < (given ? plan_.outer : 1); ++sample) {
      float* const values = first + sample * sample_floats;
      std::transform(values, values + length, values,
                     [&](float x) { return static_cast<float>((x - set.mean) * set.inv_std); });
    }
    set = {0, 1};
  }
}

void Prologue::add_channels(const void* data, std::int64_t channels) {
  const std::int64_t plane = data == nullptr ? 0 : plan_.spatial() * size_of(input_.type);  // null if empty
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    input_.channels.push_back({static_cast<const char*>(data) + channel * plane, channels * plane});
  }
}

// The mean is subtracted before anything is scaled, and what float32 leaves out of it goes into the offset.
void Prologue::set_maps(const Isa& isa, const std::vector<Standard>& sets) {
  const std::int64_t groups = plan_.frame[1];
  const std::int64_t width = plan_.frame[2];
  const auto count = static_cast<std::int64_t>(sets.size());
  const std::int64_t variants = std::max(joint_shape(plan_)[0], count / groups);
  const Table<float> table(plan_, isa, {variants, groups, width});
  const std::int64_t pitch = ceil_div(plan_.channels(), kMaxLanes) * kMaxLanes;
  maps_.resize(3 * variants * pitch);
  float* const centers = maps_.data();
  float* const gains = centers + variants * pitch;
  float* const offsets = gains + variants * pitch;
  for (std::int64_t sample = 0, weight = 0; sample < variants; ++sample) {
    for (std::int64_t group = 0, at = sample * pitch; group < groups; ++group) {
      const auto [mean, inv_std] = sets.empty() ? Standard{0, 1} : sets[(count > groups ? sample * groups : 0) + group];
      for (std::int64_t index = 0; index < width; ++index, ++at, ++weight) {
        const double gain = inv_std * table.scale()[weight];
        centers[at] = static_cast<float>(mean);
        gains[at] = static_cast<float>(gain);
        offsets[at] = static_cast<float>((table.bias() ? table.bias()[weight] : 0) - (mean - centers[at]) * gain);
      }
    }
  }
  const std::int64_t step = variants > 1 ? pitch : 0;
  input_.center = {centers, step};
  input_.gain = {gains, step};
  input_.offset = {offsets, step};
}

}  // namespace ortnorm::cpu::conv
