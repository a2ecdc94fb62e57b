#include "cpu/norm/statistics/running.h"

#include <cmath>

#include "cpu/runtime/convert.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu {

void write_running_statistics(const NormPlan& plan, const Outputs& outputs, const Isa& isa, const Moments* batch) {
  const std::int64_t channels = plan.channels();
  const double momentum = plan.config.momentum;
  Scratch<double> values(channels);
  const auto write = [&](Out role, const Tensor& given, auto value) {
    if (outputs[role] == nullptr) return;
    read_as(isa, given.data, given.type, values.data(), channels);
    for (std::int64_t channel = 0; channel < channels; ++channel)
      values[channel] = value(values[channel], batch[channel]);
    write_as(isa, values.data(), outputs[role], given.type, channels);
  };
  write(Out::kRunningMean, plan.in.mean,
        [=](double old, Moments m) { return old * momentum + m.mean * (1 - momentum); });
  write(Out::kRunningVar, plan.in.var,
        [=](double old, Moments m) { return old * momentum + m.variance() * (1 - momentum); });
  write(Out::kMean, plan.in.mean, [](double, Moments m) { return m.mean; });
  write(Out::kInvStdDev, plan.in.var,
        [&](double, Moments m) { return 1 / std::sqrt(m.variance() + plan.config.epsilon); });
}

}  // namespace ortnorm::cpu
