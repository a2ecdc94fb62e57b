#include "cpu/norm/rescue.h"

#include <cmath>
#include <utility>

#include "core/broadcast.h"
#include "cpu/norm/statistics/spread.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu {
namespace {

double read(const void* data, DType type, std::int64_t index = 0) {
  return visit_float(type, [&](auto tag) -> double { return widen(static_cast<const decltype(tag)*>(data)[index]); });
}

void store(void* data, DType type, std::int64_t index, double value) {
  visit_float(type, [&](auto tag) { static_cast<decltype(tag)*>(data)[index] = narrow<decltype(tag)>(value); });
}

struct Place {
  std::int64_t index;  // in Sum and Y
  std::int64_t frame;  // in the plan's frame
};

Place place_of(const NormPlan& plan, std::int64_t set, std::int64_t element) {
  if (!plan.by_channel() || plan.config.kind() == Kind::kPlace) {
    const std::int64_t row = set / plan.inner * plan.middle + element;
    const std::int64_t index = row * plan.inner + set % plan.inner;
    return {index, plan.by_channel() ? row : index};
  }
  const std::int64_t spatial = plan.spatial();
  const std::int64_t plane = plan.config.kind() == Kind::kBatch ? element / spatial * plan.channels() + set
                                                                : set * plan.frame[2] + element / spatial;
  // The channels that lie side by side.
  const std::int64_t block = plan.channels_last ? plan.channels() : 1;
  return {(plane / block * spatial + element % spatial) * block + plane % block, plane};
}

}  // namespace

std::optional<Moments> Rescue::keep_measured(std::int64_t set) const {
  const std::int64_t size = plan_.set_size();
  Kept kept{set, {}, 0, 0};
  for (std::int64_t element = 0; element < size; ++element) {
    const Tile tile = source_.view(Region::dense(place_of(plan_, set, element).index, 1, 1));
    if (!std::isfinite(kept.values.emplace_back(read(tile.x, plan_.in.x.type)))) return std::nullopt;
  }
  const Statistic statistic = plan_.config.deviation.statistic;
  if (statistic != Statistic::kSquare) {
    const long double first = kept.values[0];
    for (const double value : kept.values) kept.mean += value - first;
    kept.mean = first + kept.mean / size;
  }
  for (const double value : kept.values) kept.variance += (value - kept.mean) * (value - kept.mean);
  kept.variance /= size;
  const Moments moments{1, static_cast<double>(kept.mean), static_cast<double>(kept.variance)};
  if (statistic == Statistic::kUncentered) kept.mean = 0;
  add(std::move(kept));
  return moments;
}

void Rescue::keep_given(std::int64_t channel) const {
  const Inputs& in = plan_.in;
  Kept kept{channel, {}, read(in.mean.data, in.mean.type, channel), read(in.var.data, in.var.type, channel)};
  for (std::int64_t element = 0; element < plan_.set_size(); ++element) {
    Scratch<char, 64> scratch;
    source_.make(place_of(plan_, channel, element).index, 1, scratch.data());
    kept.values.push_back(read(scratch.data(), in.x.type));
  }
  add(std::move(kept));
}

void Rescue::add(Kept kept) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  kept_.push_back(std::move(kept));
}

void Rescue::write(const Outputs& outputs, DType y_type, const Hook* epilogue, const Isa& isa) const {
  if (kept_.empty()) return;
  const Config& config = plan_.config;
  const Inputs& in = plan_.in;
  const Tensor* const weights[] = {&in.scale, &in.bias, &in.mod_scale, &in.mod_bias};
  const auto map =
      Broadcast<4>::of(plan_.frame, {&in.scale.shape, &in.bias.shape, &in.mod_scale.shape, &in.mod_bias.shape});
  const std::int64_t size = plan_.set_size();
  Spread spread = spread_of(plan_);
  spread.keeps_zero = config.deviation.keeps_zero;
  for (Kept& kept : kept_) {
    const long double inv_std = inverse_deviation(spread, kept.variance);
    double* values = kept.values.data();
    for (std::int64_t element = 0; element < size; ++element) {
      const std::int64_t frame = place_of(plan_, kept.set, element).frame;
      const auto weight = [&](int k, double absent) {
        return *weights[k] ? read(weights[k]->data, weights[k]->type, map.offset(k, frame)) : absent;
      };
      const long double y = (values[element] - kept.mean) * inv_std * weight(0, 1) + weight(1, 0);
      values[element] = static_cast<double>(y * weight(2, 1) + weight(3, 0));
    }
    const double zero = 0;
    const double one = 1;
    loops_for<Kernels, double>(isa, DType::kFloat64)
        .map_rows({values, 1, size, size}, {values, config.activation, config.alpha, false, false, 0},
                  {&zero, &one, &zero});
    for (std::int64_t element = 0; element < size; ++element) {
      const std::int64_t index = place_of(plan_, kept.set, element).index;
      if (epilogue == nullptr) {
        store(outputs[Out::kY], y_type, index, values[element]);
        continue;
      }
      const auto single = static_cast<float>(values[element]);
      const void* from = in.x.type == DType::kFloat64 ? static_cast<const void*>(values + element) : &single;
      epilogue->apply(from, index, 1, advance(outputs[Out::kY], index * size_of(y_type)));
    }
    if (plan_.by_channel()) continue;
    if (void* out = outputs[Out::kMean]) store(out, config.stash_type, kept.set, static_cast<double>(kept.mean));
    if (void* out = outputs[Out::kInvStdDev]) store(out, config.stash_type, kept.set, static_cast<double>(inv_std));
  }
}

}  // namespace ortnorm::cpu
