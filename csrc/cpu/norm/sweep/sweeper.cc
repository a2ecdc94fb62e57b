#include "cpu/norm/sweep/sweeper.h"

#include <algorithm>
#include <optional>

namespace ortnorm::cpu {
namespace {

constexpr std::int64_t kDistantBytes = 4 << 20;

// Whether nothing but Y is made of the statistics, and nothing but a rectifier follows the weights.
bool is_bare(const Job<float>& job) {
  const Config& config = job.plan.config;
  const bool rectifies = config.activation == Activation::kRelu || config.activation == Activation::kLeakyRelu;
  return (config.activation == Activation::kNone || rectifies) && job.direct && job.hooks.epilogue == nullptr &&
         config.deviation.statistic != Statistic::kUncentered && job.outputs[Out::kMean] == nullptr &&
         job.outputs[Out::kInvStdDev] == nullptr;
}

}  // namespace

Sweeper::Sweeper(const Job<float>& job, const Table<float>& table, std::int64_t entries, std::int64_t width,
                 std::int64_t run)
    : job_(job), width_(width), run_(run), scale_(table.scale()), bias_(table.bias()) {
  const std::optional<Summands> in = job.source.summands(0, width);
  if (!in || !is_bare(job)) return;
  const SweepLoops<float>& loops = loops_for<SweepLoops, float>(job.isa, job.plan.in.x.type);
  const bool adds = in->skip.data != nullptr;
  large_ = job.plan.shape.count() * job.element > loops.near_bytes;
  if (large_ && adds && !loops.sweeps_far_sums) return;
  // The maps write around the cache, but not over a sum that they have staged in Y.
  if (job.stream && width * job.element >= kStreamRowBytes && !(adds && in->sum == job.outputs[Out::kY])) return;
  const bool scales = bias_ == nullptr && !job.spread.centered && job.plan.config.activation == Activation::kNone;
  const Weighting weighting = run > 1 ? Weighting::kByRun : (scales ? Weighting::kScale : Weighting::kAffine);
  loop_ = loops.find(width, run, weighting, adds);
  if (loop_ == nullptr || bias_ != nullptr || weighting == Weighting::kScale) return;
  std::fill_n(zeros_.reserve(entries), entries, 0.0F);
  bias_ = zeros_.data();
}

Swept Sweeper::run(std::int64_t first, std::int64_t count, std::int64_t weights) const {
  const Config& config = job_.plan.config;
  const Sweep sweep{job_.source.summands(first * width_, width_).value_or(Summands{}),
                    advance(job_.outputs[Out::kY], first * width_ * job_.element),
                    count,
                    width_,
                    run_,
                    scale_ + weights,
                    bias_ != nullptr ? bias_ + weights : nullptr,
                    config.activation,
                    static_cast<float>(config.alpha),
                    large_,
                    job_.plan.shape.count() * job_.element > kDistantBytes};
  return loop_(sweep, job_.spread);
}

}  // namespace ortnorm::cpu
