#include "cuda/epilogue/run.h"
#include "cuda/general_norm/response.h"
#include "cuda/norm/run.h"
#include "cuda/runtime/elementwise.cuh"

namespace ortnorm::cuda {
namespace {

struct Gains {
  const double* inverses;  // [samples, channels] of 1 / the root mean square
  const void* scale;       // or null
  DType scale_type;
  double* gains;
  std::int64_t channels;
  std::int64_t warps;  // for each sample
  double root_size;    // of a channel
  double epsilon;
};

// A block is one warp. It sums over all the channels of its sample, and then makes the gains of some.
__global__ void __launch_bounds__(kWarp) respond(const __grid_constant__ Gains job) {
  const std::int64_t first = blockIdx.x / job.warps * job.channels;
  const auto norm = [&](std::int64_t channel) { return job.root_size / job.inverses[first + channel]; };
  double total = 0;
  for (std::int64_t channel = threadIdx.x; channel < job.channels; channel += kWarp) total += norm(channel);
  for (int distance = 1; distance < kWarp; distance *= 2) total += __shfl_xor_sync(kAllLanes, total, distance);
  const std::int64_t channel = blockIdx.x % job.warps * kWarp + threadIdx.x;
  if (channel >= job.channels) return;
  const double scale = job.scale != nullptr ? read<double>(job.scale, job.scale_type, channel) : 1;
  job.gains[first + channel] = 1 + scale * (norm(channel) / (total / static_cast<double>(job.channels) + job.epsilon));
}

}  // namespace

void run_response(const NormPlan& plan, void* y, const Context& context) {
  const std::int64_t channels = plan.channels();
  const std::int64_t sets = plan.outer * channels;
  // An RMS norm of each channel reports what is needed. Its Y is written over.
  NormPlan measuring = plan;
  measuring.config.epsilon = 0;
  measuring.config.stash_type = DType::kFloat64;
  measuring.in.scale = measuring.in.bias = {};
  auto* const inverses = allocate<double>(context, 2 * sets);
  Outputs outputs;
  outputs[Out::kY] = y;
  outputs[Out::kInvStdDev] = inverses;
  run_norm(measuring, outputs, context);

  const std::int64_t warps = ceil_div(channels, kWarp);
  launch(respond, {plan.outer * warps, kWarp}, context,
         Gains{inverses, plan.in.scale.data, plan.in.scale.type, inverses + sets, channels, warps,
               std::sqrt(static_cast<double>(plan.spatial())), plan.config.epsilon});

  EpiloguePlan map;
  map.x = {plan.in.x.type, plan.in.x.data, {plan.outer, plan.middle, plan.inner}};
  const auto along_channels = [&](std::int64_t samples) {
    return plan.channels_last ? Dims{samples, 1, channels} : Dims{samples, channels, 1};
  };
  map[EpilogueIn::kScale] = {DType::kFloat64, inverses + sets, along_channels(plan.outer)};
  if (plan.in.bias) map[EpilogueIn::kBias] = {plan.in.bias.type, plan.in.bias.data, along_channels(1)};
  map.y_type = plan.y_type;
  plan_epilogue(map);
  launch_epilogue(map, y, context);
}

}  // namespace ortnorm::cuda
