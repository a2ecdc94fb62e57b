#include "reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ortnorm::test {
namespace {

double joined_element(const NormPlan& plan, std::int64_t index) {
  if (plan.in.more.empty()) return read(plan.in.x.data, plan.in.x.type, index);
  const int rank = plan.joined.rank();
  const std::int64_t period = plan.joined.count(plan.axis, rank);
  std::int64_t within = index % period;
  for (std::size_t part = 0;; ++part) {
    const Tensor& tensor = part == 0 ? plan.in.x : plan.in.more[part - 1];
    const std::int64_t size = tensor.shape.count(plan.axis, rank);
    if (within < size) return read(tensor.data, tensor.type, index / period * size + within);
    within -= size;
  }
}

double sum_element(const NormPlan& plan, std::int64_t index) {
  const DType type = plan.in.x.type;
  double sum = joined_element(plan, broadcast_index(plan.joined, plan.shape, index));
  for (const Tensor* addend : {&plan.in.skip, &plan.in.skip_bias}) {
    if (*addend) sum += read_broadcast(*addend, plan.shape, index);
    if (type != DType::kFloat64) sum = static_cast<float>(sum);
  }
  return visit_float(type, [sum](auto tag) -> double { return widen(narrow<decltype(tag)>(sum)); });
}

struct Place {
  std::int64_t set;
  std::int64_t frame;  // the element's index in the plan's frame
};

Place place_of(const NormPlan& plan, std::int64_t index) {
  const std::int64_t outer = index / plan.inner / plan.middle;
  if (!plan.by_channel()) return {outer * plan.inner + index % plan.inner, index};
  const std::int64_t channel = plan.channels_last ? index % plan.inner : index / plan.inner % plan.middle;
  const std::int64_t frame = outer * plan.channels() + channel;
  if (plan.config.kind() == Kind::kPlace) return {outer * plan.inner + index % plan.inner, frame};
  return {plan.config.kind() == Kind::kBatch ? channel : frame / plan.frame[2], frame};
}

long double inverse_deviation(const Config& config, long double moment, long double size) {
  const Deviation& rule = config.deviation;
  if (rule.average != Average::kMean) moment *= rule.average == Average::kSum ? size : size / (size - 1);
  const long double root = std::sqrt(moment + config.epsilon);
  const long double deviation = (root < rule.floor ? rule.floor : root) + rule.outer_epsilon;
  return deviation == 0 && rule.keeps_zero ? 1 : 1 / deviation;
}

// For each channel of each sample, from its mean square: its L2 norm over the mean of them all.
std::vector<double> responses(const NormPlan& plan, const std::vector<long double>& moments) {
  std::vector<double> all;
  all.reserve(moments.size());
  for (const long double moment : moments) all.push_back(static_cast<double>(std::sqrt(moment * plan.spatial())));
  for (auto sample = all.begin(); sample != all.end(); sample += plan.channels()) {
    const double mean = std::accumulate(sample, sample + plan.channels(), 0.0) / static_cast<double>(plan.channels());
    std::for_each(sample, sample + plan.channels(), [&](double& norm) { norm /= mean + plan.config.epsilon; });
  }
  return all;
}

}  // namespace

std::int64_t broadcast_index(const Dims& from, const Dims& to, std::int64_t index) {
  std::int64_t at = 0;
  std::int64_t stride = 1;
  for (int back = 1; back <= from.rank(); ++back) {
    at += index % to[to.rank() - back] % from[from.rank() - back] * stride;
    index /= to[to.rank() - back];
    stride *= from[from.rank() - back];
  }
  return at;
}

double activate(Activation activation, double alpha, double y) {
  switch (activation) {
    case Activation::kRelu:
      return y < 0 ? 0 : y;
    case Activation::kLeakyRelu:
      return y < 0 ? y * alpha : y;
    case Activation::kSilu:
      return y / (1 + std::exp(-y));
    case Activation::kGelu:
      return y * std::erfc(-y / std::sqrt(2.0)) / 2;
    case Activation::kGeluTanh:
      return y * (1 + std::tanh(std::sqrt(2 / std::acos(-1.0)) * (y + 0.044715 * y * y * y))) / 2;
    case Activation::kMish:
      return y * std::tanh(std::log1p(std::exp(y)));
    case Activation::kRelu6:
      return std::clamp(y, 0.0, 6.0);
    case Activation::kSigmoid:
      return 1 / (1 + std::exp(-y));
    case Activation::kHardSigmoid:
      return std::clamp(alpha * y + 0.5, 0.0, 1.0);
    case Activation::kHardSwish:
      return y * std::clamp(y / 6 + 0.5, 0.0, 1.0);
    case Activation::kNone:
      break;
  }
  return y;
}

double read(const void* data, DType type, std::int64_t index) {
  return visit_number(
      type, [&](auto tag) { return static_cast<double>(widen(static_cast<const decltype(tag)*>(data)[index])); });
}

double read_broadcast(const Tensor& tensor, const Dims& shape, std::int64_t index) {
  return read(tensor.data, tensor.type, broadcast_index(tensor.shape, shape, index));
}

Expected reference_norm(const NormPlan& plan, const std::function<double(std::int64_t, double)>& head) {
  const Config& config = plan.config;
  const bool batch = config.kind() == Kind::kBatch;
  std::int64_t sets = plan.outer * (plan.by_channel() && config.kind() != Kind::kPlace ? plan.groups : plan.inner);
  if (batch) sets = plan.channels();
  if (sets < 0 || sets > 1 << 24) fail(config.op(), "an empty tensor has too many sets to check");
  const std::int64_t count = plan.shape.count();
  const long double size = sets == 0 ? 0 : static_cast<long double>(count) / sets;

  Expected want;
  std::vector<double>& x = want[Out::kSum];
  std::vector<long double> mean(sets);
  std::vector<long double> variance(sets);
  for (std::int64_t i = 0; i < count; ++i) x.push_back(head ? head(i, sum_element(plan, i)) : sum_element(plan, i));
  for (std::int64_t i = 0; i < count && config.deviation.statistic != Statistic::kSquare; ++i)
    mean[place_of(plan, i).set] += x[i];
  for (long double& value : mean) value /= size;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t set = place_of(plan, i).set;
    variance[set] += (x[i] - mean[set]) * (x[i] - mean[set]);
  }
  for (std::int64_t set = 0; set < sets; ++set) {
    variance[set] /= size;
    if (plan.in.mean) {
      const double given_mean = read(plan.in.mean.data, plan.in.mean.type, set);
      const double given_variance = read(plan.in.var.data, plan.in.var.type, set);
      const double keep = config.momentum;
      want[Out::kRunningMean].push_back(static_cast<double>(given_mean * keep + mean[set] * (1 - keep)));
      want[Out::kRunningVar].push_back(static_cast<double>(given_variance * keep + variance[set] * (1 - keep)));
      if (!config.training) mean[set] = given_mean;
      if (!config.training) variance[set] = given_variance;
    }
    want[Out::kMean].push_back(static_cast<double>(mean[set]));
    want[Out::kInvStdDev].push_back(static_cast<double>(inverse_deviation(config, variance[set], size)));
    if (config.deviation.statistic == Statistic::kUncentered) mean[set] = 0;
  }
  const bool responds = config.kind() == Kind::kResponse;
  if (responds) want[Out::kInvStdDev] = responses(plan, variance);
  for (std::int64_t i = 0; i < count; ++i) {
    const Place place = place_of(plan, i);
    const auto weight = [&](const Tensor& tensor, double absent) {
      return tensor ? read_broadcast(tensor, plan.frame, place.frame) : absent;
    };
    const double standardized = static_cast<double>(x[i] - mean[place.set]) * want[Out::kInvStdDev][place.set];
    const double y = (config.kind() == Kind::kNone ? x[i] : standardized) * weight(plan.in.scale, 1) +
                     weight(plan.in.bias, 0) + (responds ? x[i] : 0);
    want[Out::kY].push_back(
        activate(config.activation, config.alpha, y * weight(plan.in.mod_scale, 1) + weight(plan.in.mod_bias, 0)));
  }
  if (!plan.narrow) return want;
  Expected others = reference_norm(*plan.narrow);  // A parameter widens Y alone.
  others[Out::kY] = want[Out::kY];
  return others;
}

}  // namespace ortnorm::test
