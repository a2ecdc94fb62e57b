// From a plan to launches: one when the sets fit in tiles or their statistics are given, else two or three.
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "cuda/norm/kernels.h"
#include "cuda/norm/operands.h"
#include "cuda/norm/run.h"
#include "cuda/norm/tiling.h"
#include "cuda/runtime/launch.h"

namespace ortnorm::cuda {
namespace {

// A tile pools its sets' partials itself, which saves a launch, as long as they are small beside its data.
constexpr std::int64_t kMaxPartialsInTile = 512;

View view_of_batch_norm(const NormPlan& plan) {
  const std::int64_t channels = plan.channels();
  const std::int64_t spatial = plan.spatial();
  // Samples can run together unless an operand might tell them apart.
  const bool together = spatial == 1 || !(plan.has_addend() || plan.in.mod_scale || plan.in.mod_bias);
  const std::int64_t planes = together ? 1 : plan.outer;
  const std::int64_t length = together ? plan.outer * spatial : spatial;
  if (channels == 1) return {planes, 1, length, 1, length, planes > 1};
  if (plan.channels_last || spatial == 1) return {planes, length, channels, length, 1, planes > 1};
  return {plan.outer, channels, spatial, 1, spatial, plan.outer > 1};
}

View view_of(const NormPlan& plan) {
  const auto rows = [](std::int64_t count, std::int64_t length) { return View{count, 1, length, 1, length, false}; };
  if (plan.config.kind() == Kind::kBatch) return view_of_batch_norm(plan);
  if (!plan.by_channel()) {
    if (plan.inner == 1) return rows(plan.outer, plan.middle);
    return {plan.outer, plan.middle, plan.inner, plan.middle, 1, false};
  }
  const std::int64_t group = plan.frame[2];
  if (plan.spatial() == 1) return rows(plan.outer * plan.groups, group);
  if (plan.channels_last) return {plan.outer, plan.middle, plan.inner, plan.middle, group, false};
  return {plan.outer, plan.middle, plan.inner, group, plan.inner, false};
}

Operand describe_parameter(const NormPlan& plan, const Tensor& parameter, const View& view, const Context& context) {
  if (!parameter || !plan.by_channel()) return broadcast_operand(parameter, plan.frame, view, context);
  // The frame leaves out the spatial axes.
  const auto with_spatial = [&](const Dims& dims, std::int64_t size) {
    return plan.channels_last ? Dims{dims[0], size, dims[1], dims[2]} : Dims{dims[0], dims[1], dims[2], size};
  };
  return broadcast_operand({parameter.type, parameter.data, with_spatial(parameter.shape, 1)},
                           with_spatial(plan.frame, plan.spatial()), view, context);
}

bool packable(const Job& job) {
  const auto fits = [](const Operand& operand) { return operand.step_bytes == 0 || aligned_for_packs(operand.data); };
  const auto part_fits = [&](const Part& part) {
    return fits(part.operand) && part.operand.line_bytes % kPackBytes == 0;
  };
  const auto operands = {job.skip, job.skip_bias, job.scale, job.bias, job.mod_scale, job.mod_bias, job.sum, job.y};
  return std::all_of(operands.begin(), operands.end(), fits) &&
         std::all_of(job.parts, job.parts + job.part_count, part_fits);
}

Job describe(const NormPlan& plan, const Outputs& outputs, const Context& context) {
  const Config& config = plan.config;
  const Inputs& in = plan.in;
  Job job{};
  const View& view = job.view = view_of(plan);
  describe_source(plan, outputs[Out::kY], job, context);
  job.skip = broadcast_operand(in.skip, plan.shape, view, context);
  job.skip_bias = broadcast_operand(in.skip_bias, plan.shape, view, context);
  job.scale = describe_parameter(plan, in.scale, view, context);
  job.bias = describe_parameter(plan, in.bias, view, context);
  job.mod_scale = describe_parameter(plan, in.mod_scale, view, context);
  job.mod_bias = describe_parameter(plan, in.mod_bias, view, context);
  job.sum = dense_operand(outputs[Out::kSum], in.x.type, view.lines, view.width);
  job.y = dense_operand(outputs[Out::kY], plan.y_type, view.lines, view.width);

  const bool given = config.kind() == Kind::kBatch && !config.training;
  job.statistics = given ? Statistics::kGiven : Statistics::kMeasured;
  job.given_mean = {const_cast<void*>(in.mean.data), in.mean.type};
  job.given_var = {const_cast<void*>(in.var.data), in.var.type};
  job.mean = {outputs[Out::kMean], config.stash_type};
  job.inv_std_dev = {outputs[Out::kInvStdDev], config.stash_type};
  job.running_mean = {outputs[Out::kRunningMean], in.mean.type};
  job.running_var = {outputs[Out::kRunningVar], in.var.type};

  const Deviation& deviation = config.deviation;
  const double weight = deviation.weight(view.set_size());
  job.centered = deviation.statistic != Statistic::kSquare;
  job.subtracts = deviation.statistic != Statistic::kUncentered;
  job.root_weight = std::sqrt(weight);
  job.floor = deviation.floor;
  job.outer_epsilon = deviation.outer_epsilon;
  job.keeps_zero = deviation.keeps_zero;
  job.plain_root = weight == 1 && job.floor == 0 && job.outer_epsilon == 0 && !job.keeps_zero;
  job.activation = config.activation;
  job.set_size = static_cast<double>(view.set_size());
  job.set_share = 1 / job.set_size;
  job.epsilon = config.epsilon / weight;
  job.alpha = config.alpha;
  job.momentum = config.momentum;
  job.tiling =
      plan_tiling({config.op(), view, static_cast<int>(size_of(in.x.type)), packable(job), !given, shared_limit()});
  return job;
}

// Measures the pieces of each set, and leaves the job ready for the launch that writes Y.
void measure_pieces(Job& job, std::int64_t pieces, const Context& context) {
  job.partials = {allocate<Moments>(context, job.view.sets() * pieces), pieces};
  Job measuring = job;
  measuring.y = {};
  launch_tiles(measuring, context);
  const Tiling& tiling = job.tiling;
  const std::int64_t affordable = std::min<std::int64_t>(kMaxPartialsInTile / tiling.sets, 4 << tiling.set_team_bits);
  if (pieces > std::max<std::int64_t>(affordable, 4)) job.partials = launch_pooling(job, context);
  job.statistics = Statistics::kPartials;
  if (job.sum.data != nullptr) {
    job.parts[0].operand = job.sum;
    job.part_count = 1;
    job.reads_sum = true;
    job.skip = job.skip_bias = job.sum = {};
  }
}

// The statistics of an empty set are NaN, which all bits set is in every float type.
void report_empty_sets(const NormPlan& plan, const Outputs& outputs, const Context& context) {
  for (const Out role : {Out::kMean, Out::kInvStdDev, Out::kRunningMean, Out::kRunningVar}) {
    if (outputs[role] == nullptr) continue;
    const OutputSpec spec = plan.output(role);
    const std::int64_t bytes = spec.shape.count() * size_of(spec.type);
    if (bytes == 0) continue;
    check(cudaMemsetAsync(outputs[role], 0xff, bytes, static_cast<cudaStream_t>(context.stream)), "filling an output");
  }
}

void run_sets(const NormPlan& plan, const Outputs& outputs, const Context& context) {
  if (plan.shape.count() == 0) return report_empty_sets(plan, outputs, context);
  Job job = describe(plan, outputs, context);
  const std::int64_t planes = job.view.across_planes ? job.view.planes : 1;
  const std::int64_t pieces = planes * job.tiling.pieces_down.value * job.tiling.pieces_across.value;
  if (job.statistics == Statistics::kMeasured && pieces > 1) measure_pieces(job, pieces, context);
  launch_tiles(job, context);
}

}  // namespace

void run_norm(const NormPlan& plan, const Outputs& outputs, const Context& context) {
  const auto run = [&](const NormPlan& which, const Outputs& wanted) { run_sets(which, wanted, context); };
  const auto allocate = [&](std::int64_t bytes) { return context.allocate(bytes); };
  run(plan, plan.narrow ? plan.leave_only_y(outputs, allocate, run) : outputs);
}

}  // namespace ortnorm::cuda
