// The definition, one element at a time.
#include "cpu/norm_conv/run.h"

#include <algorithm>

#include "core/broadcast.h"
#include "cpu/norm/loops.h"
#include "cpu/norm/run.h"
#include "cpu/norm/source.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu {
namespace {

using Floats = std::vector<float>;

Floats widened(const Isa& isa, const Tensor& tensor) {
  Floats values(tensor ? tensor.shape.count() : 0);
  if (!values.empty()) read_as(isa, tensor.data, tensor.type, values.data(), tensor.shape.count());
  return values;
}

void activate(const Isa& isa, Floats& values, Activation activation, double alpha) {
  const float zero = 0;
  const float one = 1;
  const auto count = static_cast<std::int64_t>(values.size());
  loops_for<Kernels, float>(isa, DType::kFloat32)
      .map_rows({values.data(), 1, count, count}, {values.data(), activation, alpha, false, false, 0},
                {&zero, &one, &zero});
}

// A. Also writes Sum, if that is wanted.
Floats normalized(const ConvPlan& plan, const Outputs& outputs, const Context& context) {
  NormPlan norm = plan.norm;
  const std::int64_t count = norm.shape.count();
  Floats result(count);
  if (count == 0) return result;
  Floats spare(outputs[Out::kSum] == nullptr ? count : 0);
  Outputs parts;
  parts[Out::kY] = result.data();
  parts[Out::kSum] = spare.empty() ? outputs[Out::kSum] : spare.data();
  if (norm.config.kind() == Kind::kNone) {
    const Tile joined = Source(norm, parts, context.isa).stage(Region::dense(0, 1, count));
    read_as(context.isa, joined.x, plan.type(), result.data(), count);
    activate(context.isa, result, norm.config.activation, norm.config.alpha);
  } else {
    norm.y_type = DType::kFloat32;
    run_norm(norm, parts, context);
  }
  return result;
}

// The index into A that a tap reads for an output index, or -1 for a zero.
std::int64_t source_index(const ConvConfig& config, const ConvAxis& axis, std::int64_t output, std::int64_t tap) {
  if (config.transposed) {
    const std::int64_t at = output + axis.before - tap;
    return at >= 0 && at % axis.stride == 0 && at / axis.stride < axis.input ? at / axis.stride : -1;
  }
  const std::int64_t size = axis.input * axis.upsample;
  std::int64_t at = output * axis.stride + tap * axis.dilation - axis.before;
  if (at < 0 || at >= size) {
    if (config.pad_mode == PadMode::kConstant) return -1;
    if (config.pad_mode == PadMode::kReflect) at = at < 0 ? -at : 2 * (size - 1) - at;
    if (config.pad_mode == PadMode::kEdge) at = std::clamp<std::int64_t>(at, 0, size - 1);
    if (config.pad_mode == PadMode::kWrap) at = (at % size + size) % size;
  }
  return at / axis.upsample;
}

double convolve(const ConvPlan& plan, const float* sample, const float* weights, std::int64_t filter,
                std::int64_t place) {
  const ConvWeights& w = plan.weights;
  double sum = 0;
  for (std::int64_t tap = 0; tap < w.taps(); ++tap) {
    std::int64_t at = 0;
    std::int64_t pitch = 1;
    std::int64_t outputs = place;
    std::int64_t taps = tap;
    for (auto axis = plan.axes.rbegin(); axis != plan.axes.rend() && at >= 0; ++axis) {
      const std::int64_t index = source_index(plan.config, *axis, outputs % axis->output, taps % axis->kernel);
      at = index < 0 ? -1 : at + index * pitch;
      pitch *= axis->input;
      outputs /= axis->output;
      taps /= axis->kernel;
    }
    for (std::int64_t channel = 0; at >= 0 && channel < w.channels; ++channel) {
      const std::int64_t kernel = plan.config.transposed ? channel * w.filters + filter : filter * w.channels + channel;
      sum += double{sample[channel * pitch + at]} * weights[kernel * w.taps() + tap];
    }
  }
  return sum;
}

}  // namespace

ConvState::ConvState(const ConvConfig& config, const Node& node, const Context& context) {
  if (const auto constant = constant_weights(config, node)) weights = widened(context.isa, constant->tensor);
}

void run_norm_conv(const ConvPlan& plan, const Outputs& outputs, const ConvState& state, const Context& context) {
  const Isa& isa = context.isa;
  const Floats input = normalized(plan, outputs, context);
  if (plan.shape.count() == 0) return;
  const Floats unpacked = widened(isa, state.weights.empty() ? plan.weights.tensor : Tensor{});
  const float* weights = (state.weights.empty() ? unpacked : state.weights).data();
  const Floats bias = widened(isa, plan.bias);
  const std::int64_t plane = plan.product.count(2, plan.product.rank());
  Floats product(plan.product.count());
  context.pool.for_each(plan.product.count(0, 2), [&](std::int64_t index) {
    const std::int64_t filter = index % plan.weights.filters;
    const float* sample = input.data() + index / plan.weights.filters * plan.norm.middle * plan.norm.inner;
    for (std::int64_t place = 0; place < plane; ++place) {
      const double sum = convolve(plan, sample, weights, filter, place);
      product[index * plane + place] = static_cast<float>(sum + (plan.bias ? bias[filter] : 0));
    }
  });
  const Floats embedding = widened(isa, plan.embedding);
  const Floats residual = widened(isa, plan.residual);
  const auto map = Broadcast<3>::of(plan.shape, {&plan.product, &plan.embedding.shape, &plan.residual.shape});
  Floats y(plan.shape.count());
  for (std::int64_t index = 0; index < plan.shape.count(); ++index) {
    y[index] = product[map.offset(0, index)] + (plan.embedding ? embedding[map.offset(1, index)] : 0) +
               (plan.residual ? residual[map.offset(2, index)] : 0);
  }
  activate(isa, y, plan.config.output_activation, plan.config.output_alpha);
  write_as(isa, y.data(), outputs[Out::kY], plan.type(), plan.shape.count());
}

}  // namespace ortnorm::cpu
