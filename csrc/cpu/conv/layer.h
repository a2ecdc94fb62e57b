// One convolution of a node: what is kept between calls, and one call of it.
#pragma once

#include <optional>

#include "cpu/conv/algorithm.h"
#include "cpu/runtime/context.h"

namespace ortnorm::cpu::conv {

struct LayerState {
  // `constant` is W, if that is the same in every call.
  LayerState(const ConvConfig& config, const Tensor& constant, const Context& context);

  std::optional<Weights> weights;
  Chooser chooser;
};

// Its Y must not be empty.
class Layer {
 public:
  // `threads` is as in Convolution.
  Layer(const ConvPlan& plan, const LayerState& state, const Context& context, std::int64_t threads);

  const Geometry& geometry() const { return geometry_; }
  const Algorithm& algorithm() const { return algorithm_; }
  // Whether a Writer can apply the whole epilogue: any addends that are per filter, and one of Y's own shape.
  bool suits_a_writer() const { return suits_a_writer_; }
  // Without suits_a_writer(), `y` gets the convolution's own result in float32.
  Convolution convolution(const Prologue& input, void* y);

  void run(const Prologue& input, void* y);

 private:
  // `addend` is [samples or 1, filters or 1].
  void add_offsets(Tensor addend, std::int64_t samples);

  const ConvPlan& plan_;
  const Context& context_;
  const std::int64_t threads_;
  const Geometry geometry_;
  std::optional<Weights> own_weights_;
  const Weights& weights_;
  const Algorithm& algorithm_;
  const bool suits_a_writer_;
  Scratch<float> own_offsets_;
  Output output_{};
};

}  // namespace ortnorm::cpu::conv
