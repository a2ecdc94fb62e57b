// The norms in long double, one element at a time, sharing no arithmetic with the kernels.
#pragma once

#include <functional>
#include <vector>

#include "ops/norm/plan.h"

namespace ortnorm::test {

double read(const void* data, DType type, std::int64_t index);

// The index in `from` of the element that broadcasts to element `index` of `to`.
std::int64_t broadcast_index(const Dims& from, const Dims& to, std::int64_t index);

double activate(Activation activation, double alpha, double y);

// The element of `tensor` that broadcasts to element `index` of `shape`.
double read_broadcast(const Tensor& tensor, const Dims& shape, std::int64_t index);

// The values of each output, by role. Those that the call does not have are empty.
struct Expected {
  std::vector<double> values[Outputs::kRoles];

  std::vector<double>& operator[](Code role) { return values[role.as<int>()]; }
};

// `head` takes each element of Sum, with its index, to what is normalized.
Expected reference_norm(const NormPlan& plan, const std::function<double(std::int64_t, double)>& head = nullptr);

}  // namespace ortnorm::test
