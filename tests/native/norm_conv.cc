#include <cmath>
#include <cstdlib>

#include "norm.h"
#include "ops/norm_conv/family.h"

namespace ortnorm::test {
namespace {

// The multiplications that the reference may take, so that a call stays quick under an emulator.
constexpr std::int64_t kMaxWork = 400'000;

// Mostly those that have a kernel of their own.
Integers any_kernel(Trial& trial) {
  const Integers common[] = {{3, 3}, {3, 3}, {3, 3}, {3, 3, 3}, {1, 1}, {3}, {5}, {7}, {11}, {1, 7}};
  if (!trial.one_in(4)) return common[trial.below(std::size(common))];
  Integers kernel(1 + trial.below(3));
  for (std::int64_t& size : kernel) size = 1 + trial.below(4);
  return kernel;
}

void choose_geometry(Trial& trial, const Integers& kernel) {
  // Odd values that were chosen before stay.
  const auto choose = [&](const char* name, std::int64_t least, std::size_t choices, std::size_t per_axis = 1) {
    Integers list(kernel.size() * per_axis);
    for (std::int64_t& entry : list) entry = least + trial.below(choices);
    trial.attributes.emplace(name, list);
  };
  Integers same;
  for (const std::int64_t size : kernel) same.push_back(size / 2);
  if (trial.one_in(3)) choose("pads", 0, 4, 2);
  trial.attributes.emplace("pads", same + same);
  if (trial.one_in(6)) {
    trial.attributes.emplace("transposed", std::int64_t{1});
    choose("strides", 2, 2);
    return choose("output_padding", 0, 2);
  }
  if (trial.one_in(3)) trial.attributes.emplace("group", 2 + static_cast<std::int64_t>(trial.below(18)));
  if (trial.one_in(5)) choose("strides", 1, 4);
  if (trial.one_in(8)) choose("dilations", 1, 3);
  if (trial.one_in(4)) choose("upsample", 1, 3);
  const char* modes[] = {"constant", "reflect", "edge", "wrap"};
  if (trial.one_in(2)) trial.attributes.emplace("pad_mode", std::string(modes[trial.below(4)]));
}

// The index into A that a tap reads for an output index, or -1 for a zero.
std::int64_t source_index(const ConvConfig& config, const ConvAxis& axis, std::int64_t output, std::int64_t tap) {
  if (config.transposed) {
    const std::int64_t at = output + axis.before - tap;
    return at >= 0 && at % axis.stride == 0 && at / axis.stride < axis.input ? at / axis.stride : -1;
  }
  const std::int64_t size = axis.input * axis.upsample;
  std::int64_t at = output * axis.stride + tap * axis.dilation - axis.before;
  if (config.pad_mode == PadMode::kReflect) at = size - 1 - std::abs(size - 1 - std::abs(at));
  if (config.pad_mode == PadMode::kEdge) at = std::clamp<std::int64_t>(at, 0, size - 1);
  if (config.pad_mode == PadMode::kWrap) at = (at % size + size) % size;
  return at >= 0 && at < size ? at / axis.upsample : -1;
}

// Element `index` of the convolution's own result, with B.
double convolved(const ConvPlan& plan, const std::vector<double>& input, std::int64_t index) {
  const ConvWeights& w = plan.weights;
  const std::int64_t plane = plan.conv_shape.count(2, plan.conv_shape.rank());
  const std::int64_t filter = index / plane % w.filters;
  const std::int64_t sample = index / plane / w.filters;
  double sum = plan.bias ? read(plan.bias.data, plan.type(), filter) : 0;
  for (std::int64_t tap = 0; tap < w.taps(); ++tap) {
    std::int64_t at = 0;
    std::int64_t pitch = 1;
    std::int64_t outputs = index;
    std::int64_t taps = tap;
    for (auto axis = plan.axes.rbegin(); axis != plan.axes.rend() && at >= 0; ++axis) {
      const std::int64_t source = source_index(plan.config, *axis, outputs % axis->output, taps % axis->kernel);
      at = source < 0 ? -1 : at + source * pitch;
      pitch *= axis->input;
      outputs /= axis->output;
      taps /= axis->kernel;
    }
    const std::int64_t channels = w.channels / plan.config.groups;
    const std::int64_t first = filter / (w.filters / plan.config.groups) * channels;
    for (std::int64_t channel = 0; at >= 0 && channel < channels; ++channel) {
      const std::int64_t kernel = plan.config.transposed ? channel * w.filters + filter : filter * channels + channel;
      sum += input[(sample * w.channels + first + channel) * pitch + at] *
             read(w.tensor.data, plan.type(), kernel * w.taps() + tap);
    }
  }
  return sum;
}

}  // namespace

std::vector<double> reference_conv(const ConvPlan& plan, const std::vector<double>& input) {
  std::vector<double> all;
  for (std::int64_t i = 0; i < plan.shape.count(); ++i) {
    double y = convolved(plan, input, broadcast_index(plan.conv_shape, plan.shape, i));
    for (const Tensor* addend : {&plan.embedding, &plan.residual}) {
      if (*addend) y += read_broadcast(*addend, plan.shape, i);
    }
    all.push_back(activate(plan.config.output_activation, plan.config.output_alpha, y));
  }
  return all;
}

void try_norm_conv(Trial& trial) {
  // A wide 1x1 layer skips the zeros of its input, which a norm would not leave.
  const bool is_sparse = trial.node().schema.kind == Kind::kNone && trial.one_in(8);
  // A dilated depthwise layer sums its rows by phases, on a plane that is larger than the others here.
  const bool is_phased = !is_sparse && trial.one_in(16);
  const Integers kernel = is_sparse ? Integers{1} : is_phased ? Integers{2 + trial.below(6), 3} : any_kernel(trial);
  if (is_phased) {
    trial.attributes.emplace("group", std::int64_t{3});
    trial.attributes.emplace("dilations", Integers{2 + trial.below(2), 1 + trial.below(3)});
  }
  if (!is_sparse) choose_geometry(trial, kernel);
  const ConvConfig config = configure_conv(trial.node());
  static char algorithms[][32] = {"ORTNORM_CONV=planar",   "ORTNORM_CONV=direct",    "ORTNORM_CONV=winograd",
                                  "ORTNORM_CONV=indirect", "ORTNORM_CONV=depthwise", "ORTNORM_CONV=grouped",
                                  "ORTNORM_CONV=pointwise"};
  auto& [planar, direct, winograd, indirect, depthwise, grouped, pointwise] = algorithms;
  // Fast precision needs about 40 filters of 40 weights, or for Winograd's algorithm of 32 channels.
  const bool rounds = !is_sparse && trial.is_fast() && config.groups == 1 && !config.transposed && !trial.one_in(3);
  const bool transforms = rounds && trial.one_in(2);
  const bool weighs_one_place = *std::max_element(kernel.begin(), kernel.end()) == 1 && trial.one_in(2);
  if (is_sparse || (rounds && !transforms && weighs_one_place)) {
    putenv(pointwise);
  } else if (is_phased) {
    putenv(depthwise);
  } else if (rounds) {
    putenv(transforms ? winograd : planar);
  } else {
    putenv(algorithms[trial.below(std::size(algorithms))]);
  }

  // Sizes are chosen in turn, from any one on, for as long as the work allows.
  Dims shape = Dims::ones(2 + static_cast<int>(kernel.size()));
  Dims weights = shape;
  std::copy(kernel.begin(), kernel.end(), weights.data() + 2);
  const std::int64_t groups = std::clamp<std::int64_t>(config.norm.groups, 1, 4);
  std::int64_t room = kMaxWork / (trial.one_in(8) ? 2 : 16) / weights.count() / groups;
  if (rounds) room = std::min<std::int64_t>(room, 200) / groups;
  std::int64_t filters = 1;
  for (int turn = 0, first = static_cast<int>(trial.below(8)); turn < shape.rank(); ++turn) {
    const int axis = (first + turn) % shape.rank();
    const std::int64_t size = 1 + trial.below(std::clamp<std::int64_t>(room, 1, trial.one_in(4) ? 255 : 18));
    (axis == 0 ? filters : shape[axis]) = size;
    room /= size;
  }
  if (rounds) {
    filters += 39;
    shape[1] += transforms ? 31 : 40 / weights.count();
  }
  if (is_sparse) {
    filters = 128 + trial.below(80);
    shape = {1, 100 + static_cast<std::int64_t>(trial.below(60)), 16 + static_cast<std::int64_t>(trial.below(10))};
  }
  shape[0] = trial.one_in(4) ? trial.below(4) : 1;
  const std::int64_t own_groups = std::min<std::int64_t>(config.groups, 20);
  if (own_groups > 1 && !trial.one_in(3)) shape[1] = filters = trial.one_in(4) ? 8 : 1;
  if (is_phased) {
    filters = 1;
    shape = {1, 1, 24 + trial.below(40), 16 + trial.below(24)};
  }
  shape[1] *= groups;
  weights[config.transposed ? 0 : 1] = shape[1];
  shape[1] *= own_groups;
  filters *= own_groups;
  weights[config.transposed ? 1 : 0] = filters;

  const DType type = trial.one_in(3) ? DType::kFloat16 : DType::kFloat32;
  const auto plain = [](double noise) { return noise; };
  const std::int64_t terms = weights.count() / filters;
  choose_norm_inputs(trial, config.norm, shape, type);
  for (Tensor& input : trial.inputs) {
    if (is_sparse && input)
      input = trial.tensor(input.type, input.shape, [](double noise) { return std::max(noise - 0.6, 0.0); });
  }
  trial.inputs[0] = trial.tensor(type, weights, [&](double noise) { return noise / std::sqrt(terms); });
  if (trial.one_in(2)) trial.inputs[1] = trial.tensor(type, {filters}, plain);
  const ConvPlan bare = trial.plan(kNormConvFamily);
  if (bare.conv_shape.count() > 8 * kMaxWork / (bare.weights.taps() * bare.weights.channels / config.groups)) {
    fail(config.op(), "the call is too large to check");
  }
  if (trial.one_in(2)) trial.inputs[2] = trial.tensor(type, thinned(trial, bare.conv_shape), plain);
  if (trial.one_in(2)) trial.inputs[3] = trial.tensor(type, bare.conv_shape, plain);
  if (config.norm.kind() != Kind::kNone && trial.one_in(3)) trial.wanted.push_back(1);

  const ConvPlan plan = trial.plan(kNormConvFamily);
  // Data that no norm has centered is large, and may cancel to a small result. Rounding errors do not cancel with it.
  Expected want = reference_norm(plan.norm);
  const std::vector<double> input = want[Out::kY];
  want[Out::kY] = reference_conv(plan, input);
  const auto largest = [](const std::vector<double>& values) {
    double most = 1;
    for (const double value : values) most = std::max(most, std::fabs(value));
    return most;
  };
  const double cancelled = largest(input) / largest(want[Out::kY]);
  trial.check(want, 1e-5 * std::max(cancelled, 1.0));
}

}  // namespace ortnorm::test
