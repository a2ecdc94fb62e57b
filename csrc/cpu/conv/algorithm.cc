#include "cpu/conv/algorithm.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "core/error.h"
#include "core/system.h"
#include "cpu/conv/pointwise/loops.h"
#include "cpu/conv/rates.h"
#include "cpu/gemm/rounded.h"

namespace ortnorm::cpu::conv {
namespace {

constexpr std::array kAlgorithms = {&kPlanar,  &kDirect,    &kWinograd,      &kIndirect,        &kDepthwise,
                                    &kGrouped, &kPointwise, &kRoundedPlanar, &kRoundedWinograd, &kRoundedPointwise};
static_assert(std::size(kRates) == kAlgorithms.size());

// What the choice goes by. The rates are from one thread, and do not show how well an algorithm is shared.
double weighed(const Algorithm& algorithm, double nanoseconds, const Problem& problem) {
  if (algorithm.unrounded != nullptr)
    return 1.05 * weighed(*algorithm.unrounded, nanoseconds, problem);  // A close layer stays in float32.
  // Threads that share a few tiles transform them twice, or wait for each other. The smallest layers are not shared.
  if (&algorithm == &kWinograd) return nanoseconds + std::clamp(0.15 * (nanoseconds - 10000), 0.0, 8000.0);
  // Reading X in place passes no data between threads. Planes of a few places pass too little to matter.
  const bool saves = &algorithm == &kPointwise && problem.input.steps != Input::kMapped &&
                     problem.geometry.output_plane() >= PointwiseLoops::kFewestForStrips;
  return saves ? nanoseconds / 1.1 : nanoseconds;
}

// The call itself, the elements of X and of Y, those beyond the second-level cache, and the weights that arithmetic
// does not hide while they arrive.
std::array<double, 5> common_counts(const Geometry& geometry) {
  constexpr double kCached = 1 << 17;
  const double inputs = product_of(geometry.samples, geometry.channels, geometry.input_plane());
  const double outputs = product_of(geometry.samples, geometry.filters, geometry.output_plane());
  const double weights = product_of(geometry.filters, geometry.channels / geometry.groups, geometry.live_taps());
  return {1, inputs, outputs, std::max(inputs + outputs - kCached, 0.0),
          weights * 8 / (8 + product_of(geometry.samples, geometry.output_plane()))};
}

constexpr std::uint64_t kIndices = 16;
static_assert(kAlgorithms.size() <= kIndices);

// The sizes of X in 60 bits, or 0 if they do not fit.
std::uint64_t key_of(const Geometry& geometry) {
  const auto& [depth, height, width] = geometry.axes;
  if ((geometry.samples | depth.input | height.input | width.input) >> 15 != 0) return 0;
  return static_cast<std::uint64_t>(geometry.samples << 45 | depth.input << 30 | height.input << 15 | width.input);
}

}  // namespace

std::vector<Estimate> estimates(const Problem& problem) {
  const auto common = common_counts(problem.geometry);
  std::vector<Estimate> all;
  all.reserve(kAlgorithms.size());
  for (std::size_t index = 0; index < kAlgorithms.size(); ++index) {
    const std::optional<Work> work = kAlgorithms[index]->work(problem);
    if (!work) continue;
    Estimate& estimate = all.emplace_back(Estimate{kAlgorithms[index], {}, 0});
    std::copy(common.begin(), common.end(), std::copy(work->begin(), work->end(), estimate.counts.begin()));
    // The rates are for AVX2 without VNNI.
    if (estimate.algorithm->unrounded != nullptr) estimate.counts[0] *= gemm::kAvx2Peak / problem.rounded_peak;
    estimate.nanoseconds = std::inner_product(estimate.counts.begin(), estimate.counts.end(), kRates[index], 0.0);
  }
  const auto time = [&](const Estimate& each) { return weighed(*each.algorithm, each.nanoseconds, problem); };
  std::sort(all.begin(), all.end(), [&](const Estimate& a, const Estimate& b) { return time(a) < time(b); });
  return all;
}

const Algorithm* Chooser::read_preferred() {
  const std::string wanted = environment_variable("ORTNORM_CONV");
  std::string names;
  for (const Algorithm* algorithm : kAlgorithms) {
    if (algorithm->unrounded != nullptr) continue;
    if (wanted == algorithm->name) return algorithm;
    names += (names.empty() ? "" : ", ") + std::string(algorithm->name);
  }
  if (!wanted.empty()) fail("ortnorm", "ORTNORM_CONV is '", wanted, "', but it must be one of ", names);
  return nullptr;
}

const Algorithm& Chooser::choose(const Geometry& geometry, const Weights& weights, Input input, const Isa& isa,
                                 bool are_constant) const {
  const std::uint64_t key = are_constant ? key_of(geometry) : 0;
  if (const std::uint64_t last = last_.load(std::memory_order_relaxed); key != 0 && last / kIndices == key) {
    return *kAlgorithms[last % kIndices];
  }
  const std::int64_t lanes = loops_for<gemm::Kernels>(isa).lanes;
  const auto all =
      estimates({geometry, weights.scheme, lanes, weights.balance.has_value(), gemm::rounded_peak(isa), input});
  const Algorithm* best = all.front().algorithm;
  if (preferred_ != nullptr) {
    for (const Estimate& each : all) best = each.algorithm == preferred_ ? each.algorithm : best;
    for (const Estimate& each : all) best = each.algorithm->unrounded == preferred_ ? each.algorithm : best;
  }
  const auto index = std::find(kAlgorithms.begin(), kAlgorithms.end(), best) - kAlgorithms.begin();
  last_.store(key * kIndices + static_cast<std::uint64_t>(index), std::memory_order_relaxed);
  return *best;
}

}  // namespace ortnorm::cpu::conv
