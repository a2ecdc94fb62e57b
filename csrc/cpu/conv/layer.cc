#include "cpu/conv/layer.h"

#include <algorithm>
#include <functional>

#include "cpu/epilogue/epilogue.h"
#include "cpu/norm/maps/table.h"

namespace ortnorm::cpu::conv {
namespace {

Input input_of(const ConvPlan& plan) {
  const Activation activation = plan.config.norm.activation;
  if (!Prologue::only_scales(plan.norm, plan.type()))
    return {Input::kMapped, activation == Activation::kRelu || activation == Activation::kRelu6};
  return {plan.norm.in.mod_scale ? Input::kScaled : Input::kPlain, false};
}

bool is_per_filter(const Tensor& addend) { return addend.shape.count(2, addend.shape.rank()) == 1; }

bool suits_a_writer(const ConvPlan& plan) {
  int full_size = 0;
  for (const Tensor* addend : {&plan.embedding, &plan.residual}) {
    if (!*addend || is_per_filter(*addend)) continue;
    if (addend->shape != plan.shape) return false;
    ++full_size;
  }
  return plan.shape == plan.conv_shape && full_size <= 1;
}

// The epilogue as a pass of its own, over the convolution's result in float32.
void run_epilogue_after(const ConvPlan& plan, const float* sums, void* y, const Context& context) {
  EpiloguePlan epilogue;
  epilogue.config.output_activation = plan.config.output_activation;
  epilogue.config.output_alpha = plan.config.output_alpha;
  epilogue.x = {DType::kFloat32, sums, plan.conv_shape};
  epilogue[EpilogueIn::kBias] = plan.embedding;
  epilogue[EpilogueIn::kResidual] = plan.residual;
  epilogue.y_type = plan.type();
  plan_epilogue(epilogue);
  Epilogue<float>(epilogue, context.isa).run(y, context.pool);
}

}  // namespace

LayerState::LayerState(const ConvConfig& config, const Tensor& constant, const Context& context) {
  if (!constant) return;
  weights.emplace(Geometry(config, check_weights(config, constant)), constant, context.isa, context.pool,
                  config.may_round);
}

Layer::Layer(const ConvPlan& plan, const LayerState& state, const Context& context, std::int64_t threads)
    : plan_(plan),
      context_(context),
      threads_(threads),
      geometry_(plan.config, plan.weights, plan.conv_shape[0], plan.axes),
      weights_(state.weights ? *state.weights
                             : own_weights_.emplace(geometry_, plan.weights.tensor, context.isa, context.pool, false)),
      algorithm_(state.chooser.choose(geometry_, weights_, input_of(plan), context.isa, state.weights.has_value())),
      suits_a_writer_(conv::suits_a_writer(plan)) {
  output_ = {DType::kFloat32, nullptr, nullptr, nullptr, Activation::kNone, 0};
  if (plan.bias) add_offsets(plan.bias, 1);
  if (suits_a_writer()) {
    output_ = {plan.type(), nullptr, nullptr, output_.offsets, plan.config.output_activation, plan.config.output_alpha};
    for (const Tensor* addend : {&plan.embedding, &plan.residual}) {
      if (*addend && is_per_filter(*addend)) {
        add_offsets(*addend, addend->shape[0]);
      } else if (*addend) {
        output_.residual = addend->data;
      }
    }
  }
  const std::int64_t count = geometry_.samples * geometry_.filters;
  if (output_.offsets == nullptr) output_.offsets = std::fill_n(own_offsets_.reserve(count), count, 0.0F) - count;
}

Convolution Layer::convolution(const Prologue& input, void* y) {
  output_.y = y;
  return {geometry_, weights_, input, output_, context_.isa, context_.pool, threads_};
}

void Layer::run(const Prologue& input, void* y) {
  if (suits_a_writer()) return algorithm_.run(convolution(input, y));
  Scratch<float, 64> sums(plan_.conv_shape.count());
  algorithm_.run(convolution(input, sums.data()));
  run_epilogue_after(plan_, sums.data(), y, context_);
}

void Layer::add_offsets(Tensor addend, std::int64_t samples) {
  const Dims shape{geometry_.samples, geometry_.filters};
  addend.shape = {samples, addend.shape.count() / samples};
  if (output_.offsets == nullptr) {
    output_.offsets = expand(context_.isa, addend, shape, own_offsets_);
    return;
  }
  Scratch<float> scratch;
  const float* const more = expand(context_.isa, addend, shape, scratch);
  const std::int64_t count = shape.count();
  float* const sums = own_offsets_.reserve(count);
  output_.offsets = std::transform(output_.offsets, output_.offsets + count, more, sums, std::plus<>()) - count;
}

}  // namespace ortnorm::cpu::conv
