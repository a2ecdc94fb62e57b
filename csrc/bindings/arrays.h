// NumPy arrays as the dense tensors that kernels take, for the length of one call.
#pragma once

#include <pybind11/numpy.h>

#include <vector>

#include "core/call.h"

namespace ortnorm::bindings {

class Arrays {
 public:
  Arrays(const char* op, bool in_place) : op_(op), in_place_(in_place) {}

  // Absent for None. An array is copied only if it is strided, unaligned or byte-swapped.
  Tensor input(const char* name, const pybind11::object& value);

  // Memory for a result: that of `out`, where a kernel can write it directly, or else a new array's.
  void* output(const OutputSpec& spec, const pybind11::object& out);

  // Once the kernel has run: the results, with `out` filled and in its place.
  std::vector<pybind11::array> results();

 private:
  bool can_write_directly(const pybind11::array& out) const;

  const char* op_;
  bool in_place_;
  std::vector<pybind11::array> inputs_;
  std::vector<pybind11::array> outputs_;
  pybind11::object deferred_;  // an `out` that the first result is still to be copied to
};

}  // namespace ortnorm::bindings
