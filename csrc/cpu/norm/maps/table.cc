#include "cpu/norm/maps/table.h"

#include <algorithm>
#include <functional>

#include "core/broadcast.h"
#include "cpu/runtime/convert.h"

namespace ortnorm::cpu {

Dims joint_shape(const NormPlan& plan) {
  Dims joint = Dims::ones(plan.frame.rank());
  for (const Tensor* weights : {&plan.in.scale, &plan.in.bias, &plan.in.mod_scale, &plan.in.mod_bias}) {
    for (int axis = 0; *weights && axis < joint.rank(); ++axis) {
      joint[axis] = std::max(joint[axis], weights->shape[axis]);
    }
  }
  return joint;
}

template <class C>
const C* expand(const Isa& isa, const Tensor& tensor, const Dims& shape, Scratch<C>& scratch) {
  const std::int64_t given = tensor.shape.count();
  const std::int64_t count = shape.count();
  const auto convert = [&](Scratch<C>& into) -> const C* {
    if (tensor.type == kTypeOf<C>) return static_cast<const C*>(tensor.data);
    read_as(isa, tensor.data, tensor.type, into.reserve(given), given);
    return into.data();
  };
  if (given == count) return convert(scratch);
  Scratch<C> converted;
  const C* values = convert(converted);
  Dims aligned = Dims::ones(shape.rank());
  std::copy(tensor.shape.begin(), tensor.shape.end(), aligned.data());
  const auto map = Broadcast<1>::of(shape, {&aligned});
  C* to = scratch.reserve(count);
  map.for_each_run(0, count, [&](std::int64_t done, std::int64_t length, const auto& at) {
    if (map.step(0) == 0) {
      std::fill_n(to + done, length, values[at[0]]);
    } else {
      std::copy_n(values + at[0], length, to + done);
    }
  });
  return to;
}

template <class C>
Table<C>::Table(const NormPlan& plan, const Isa& isa, const Dims& shape) {
  const Inputs& in = plan.in;
  const std::int64_t count = shape.count();
  // values = op(values, other); or the other itself, if there are no values yet.
  const auto combine = [&](const C*& values, Scratch<C>& scratch, const Tensor& other, auto op) {
    if (!other) return;
    if (values == nullptr) {
      values = expand(isa, other, shape, scratch);
      return;
    }
    Scratch<C> other_scratch;
    const C* others = expand(isa, other, shape, other_scratch);
    C* to = scratch.reserve(count);  // the same memory again, if the values are there already
    std::transform(values, values + count, others, to, op);
    values = to;
  };
  combine(scale_, scale_scratch_, in.scale, std::multiplies<C>());
  combine(scale_, scale_scratch_, in.mod_scale, std::multiplies<C>());
  combine(bias_, bias_scratch_, in.bias, std::plus<C>());
  if (in.bias) combine(bias_, bias_scratch_, in.mod_scale, std::multiplies<C>());
  combine(bias_, bias_scratch_, in.mod_bias, std::plus<C>());
  if (scale_ == nullptr) {
    std::fill_n(scale_scratch_.reserve(count), count, C{1});
    scale_ = scale_scratch_.data();
  }
}

template const float* expand(const Isa&, const Tensor&, const Dims&, Scratch<float>&);
template const double* expand(const Isa&, const Tensor&, const Dims&, Scratch<double>&);
template class Table<float>;
template class Table<double>;

}  // namespace ortnorm::cpu
