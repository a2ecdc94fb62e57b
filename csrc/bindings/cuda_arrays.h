// CUDA arrays as the dense tensors that kernels take, for the length of one call.
#pragma once

#include <pybind11/pybind11.h>

#include <utility>
#include <vector>

#include "core/call.h"

namespace ortnorm::bindings {

// All memory comes from the array library, through one of the adapters in ortnorm._cuda_arrays, so it is ordered on
// that library's current stream and can be dropped while the kernels are still queued.
class CudaArrays {
 public:
  CudaArrays(const char* op, bool in_place, pybind11::object library, int device)
      : op_(op), in_place_(in_place), library_(std::move(library)), device_(device) {}

  // Absent for None. An array is copied only if it is strided or unaligned.
  Tensor input(const char* name, const pybind11::object& value);

  // Memory for a result: that of `out`, where a kernel can write it directly, or else a new array's.
  void* output(const OutputSpec& spec, const pybind11::object& out);

  void* scratch(std::int64_t bytes);

  // Once the kernels are queued: the results, with `out` filled and in its place.
  std::vector<pybind11::object> results();

 private:
  struct Borrowed {
    Tensor tensor;
    bool dense;
  };

  Borrowed borrow(const char* name, const pybind11::object& array);
  pybind11::object empty(const OutputSpec& spec) const;
  bool can_write_directly(const Borrowed& out) const;

  const char* op_;
  bool in_place_;
  pybind11::object library_;
  int device_;
  std::vector<pybind11::object> capsules_;  // each keeps its array alive
  std::vector<Tensor> inputs_;
  std::vector<pybind11::object> outputs_;
  pybind11::object deferred_;  // an `out` that the first result is still to be copied to
};

}  // namespace ortnorm::bindings
