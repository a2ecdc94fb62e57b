// Scale, bias and modulation, folded into one scale and one bias in the compute type.
#pragma once

#include <cstdint>

#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "ops/norm/plan.h"

namespace ortnorm::cpu {

// The smallest shape, of the frame's rank, that all of a plan's weights broadcast to.
Dims joint_shape(const NormPlan& plan);

// `tensor` as dense values of type C and of `shape`: its own memory where that fits, otherwise `scratch`.
template <class C>
const C* expand(const Isa& isa, const Tensor& tensor, const Dims& shape, Scratch<C>& scratch);

// (n * scale + bias) * mod_scale + mod_bias = n * scale() + bias()
template <class C>
class Table {
 public:
  // `shape` is joint_shape(plan) or a broadcast of it. It may have more axes, at the end.
  Table(const NormPlan& plan, const Isa& isa, const Dims& shape);

  const C* scale() const { return scale_; }
  const C* bias() const { return bias_; }  // null if there is none

 private:
  const C* scale_ = nullptr;
  const C* bias_ = nullptr;
  Scratch<C> scale_scratch_;
  Scratch<C> bias_scratch_;
};

}  // namespace ortnorm::cpu
