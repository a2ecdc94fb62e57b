#include "cpu/norm_conv/run.h"

#include <vector>

#include "core/broadcast.h"
#include "cpu/norm/loops.h"
#include "cpu/norm/run.h"
#include "cpu/norm/table.h"
#include "cpu/norm_conv/prologue.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu {
namespace {

using conv::Loops;

bool is_per_channel(const Tensor& addend) { return addend.shape.count(2, addend.shape.rank()) == 1; }

// Whether the kernel can add both addends as it writes: any that are per channel, and one of Y's own shape.
bool adds_directly(const ConvPlan& plan) {
  int whole = 0;
  for (const Tensor* addend : {&plan.embedding, &plan.residual}) {
    if (*addend && !is_per_channel(*addend)) whole += addend->shape == plan.shape ? 1 : 2;
  }
  return plan.shape == plan.product && whole <= 1;
}

// Adds a tensor of [samples or 1, filters or 1] to [samples, pitch] offsets.
void add_offsets(const ConvPlan& plan, const Isa& isa, Tensor addend, std::int64_t samples, std::int64_t pitch,
                 float* offsets) {
  const std::int64_t filters = plan.weights.filters;
  addend.shape = {samples, addend.shape.count() / samples};
  Scratch<float> room;
  const float* values = expand(isa, addend, {plan.product[0], filters}, room);
  for (std::int64_t sample = 0; sample < plan.product[0]; ++sample) {
    for (std::int64_t filter = 0; filter < filters; ++filter) offsets[sample * pitch + filter] += *values++;
  }
}

// The rare broadcasts, one element at a time: Y = activation(product + embedding + residual).
void finish_slowly(const ConvPlan& plan, const float* product, void* y, const Isa& isa) {
  const std::int64_t count = plan.shape.count();
  Scratch<float> sums(count);
  const auto map = Broadcast<3>::of(plan.shape, {&plan.product, &plan.embedding.shape, &plan.residual.shape});
  for (std::int64_t index = 0; index < count; ++index) sums[index] = product[map.offset(0, index)];
  int operand = 0;
  for (const Tensor* addend : {&plan.embedding, &plan.residual}) {
    ++operand;
    if (!*addend) continue;
    Scratch<float> room;
    const float* values = expand(isa, *addend, addend->shape, room);
    for (std::int64_t index = 0; index < count; ++index) sums[index] += values[map.offset(operand, index)];
  }
  const float zero = 0;
  const float one = 1;
  loops_for<Kernels, float>(isa, DType::kFloat32)
      .map_rows({sums.data(), 1, count, count},
                {sums.data(), plan.config.output_activation, plan.config.output_alpha, false, false, 0},
                {&zero, &one, &zero});
  write_as(isa, sums.data(), y, plan.type(), count);
}

}  // namespace

ConvState::ConvState(const ConvConfig& config, const Node& node, const Context& context) {
  if (const auto constant = constant_weights(config, node)) {
    weights.emplace(conv::Geometry(config, *constant), constant->tensor, context.isa);
  }
}

void run_norm_conv(const ConvPlan& plan, const Outputs& outputs, const ConvState& state, const Context& context) {
  const Isa& isa = context.isa;
  const Outputs left = plan.norm.narrow ? write_narrow_outputs(plan.norm, outputs, context) : outputs;
  const conv::Prologue prologue(plan.norm, left[Out::kSum], context);
  if (plan.shape.count() == 0) return;

  const std::int64_t pitch = ceil_div(plan.weights.filters, conv::kMaxLanes) * conv::kMaxLanes;
  std::vector<float> offsets(plan.product[0] * pitch);
  if (plan.bias) add_offsets(plan, isa, plan.bias, 1, pitch, offsets.data());
  conv::Output output{plan.type(),
                      outputs[Out::kY],
                      nullptr,
                      {offsets.data(), pitch},
                      plan.config.output_activation,
                      plan.config.output_alpha};
  const bool direct = adds_directly(plan);
  Scratch<float, 64> product;
  if (direct) {
    for (const Tensor* addend : {&plan.embedding, &plan.residual}) {
      if (!*addend) continue;
      if (is_per_channel(*addend)) {
        add_offsets(plan, isa, *addend, addend->shape[0], pitch, offsets.data());
      } else {
        output.residual = addend->data;
      }
    }
  } else {
    output = {DType::kFloat32, product.reserve(plan.product.count()), nullptr, output.offset, Activation::kNone, 0};
  }

  const conv::Geometry geometry(plan);
  const Loops& loops = loops_for<Loops>(isa);
  std::optional<conv::PackedWeights> own;
  if (!state.weights) own.emplace(geometry, plan.weights.tensor, isa);
  Census::Count count(state.census, context.pool);
  conv::convolve(geometry, state.weights ? *state.weights : *own, prologue.input(), output, loops, count.pool(),
                 count.threads());
  if (!direct) finish_slowly(plan, product.data(), outputs[Out::kY], isa);
}

}  // namespace ortnorm::cpu
