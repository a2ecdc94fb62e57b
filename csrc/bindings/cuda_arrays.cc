#include "bindings/cuda_arrays.h"

#include <pybind11/stl.h>

#include "bindings/cuda_dlpack.h"
#include "core/error.h"

namespace py = pybind11;

namespace ortnorm::bindings {
namespace {

// Undefined for a type that no op takes.
DType type_of(const dlpack::Tensor& tensor) {
  const auto is = [&](dlpack::Code code, DType type) {
    return tensor.code == code && tensor.lanes == 1 && tensor.bits == 8 * size_of(type);
  };
  for (const DType type : kFloatTypes) {
    if (is(type == DType::kBFloat16 ? dlpack::Code::kBFloat : dlpack::Code::kFloat, type)) return type;
  }
  for (const DType type : {DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64}) {
    if (is(dlpack::Code::kInt, type)) return type;
  }
  for (const DType type : {DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64}) {
    if (is(dlpack::Code::kUInt, type)) return type;
  }
  return DType::kUndefined;
}

std::uintptr_t begin_of(const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data); }
std::uintptr_t end_of(const Tensor& tensor) { return begin_of(tensor) + tensor.shape.count() * size_of(tensor.type); }

bool is_dense(const Tensor& tensor, const std::int64_t* strides) {
  if (tensor.shape.count() == 0) return true;
  std::int64_t expected = 1;
  for (int axis = tensor.shape.rank() - 1; strides != nullptr && axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return begin_of(tensor) % size_of(tensor.type) == 0;
}

}  // namespace

CudaArrays::Borrowed CudaArrays::borrow(const char* name, const py::object& array) {
  const py::object& capsule = capsules_.emplace_back(library_.attr("export")(op_, name, array));
  const auto* given = static_cast<const dlpack::Tensor*>(PyCapsule_GetPointer(capsule.ptr(), dlpack::kCapsuleName));
  if (given == nullptr) throw py::error_already_set();
  if ((given->device_type != dlpack::kCuda && given->device_type != dlpack::kCudaManaged) || given->device != device_) {
    fail(op_, name, " is on another device, but it must be on X's, CUDA device ", device_);
  }
  Tensor tensor{type_of(*given), static_cast<char*>(given->data) + given->byte_offset,
                Dims::of_rank(op_, name, given->rank)};
  if (!tensor) {
    fail<InvalidType>(op_, name, " has type ", std::string(py::str(array.attr("dtype"))),
                      ", but it must be a number type that the op takes");
  }
  std::copy_n(given->shape, given->rank, tensor.shape.data());
  return {tensor, is_dense(tensor, given->strides)};
}

py::object CudaArrays::empty(const OutputSpec& spec) const {
  return library_.attr("empty")(std::vector<std::int64_t>(spec.shape.begin(), spec.shape.end()), name_of(spec.type));
}

Tensor CudaArrays::input(const char* name, const py::object& value) {
  if (value.is_none()) return {};
  Borrowed array = borrow(name, value);
  if (!array.dense) {
    const py::object copy = empty({array.tensor.type, array.tensor.shape});
    library_.attr("copy")(copy, value);
    array = borrow(name, copy);
  }
  return inputs_.emplace_back(array.tensor);
}

// An op that works in place allows the result to be the first input exactly. None allows another overlap.
bool CudaArrays::can_write_directly(const Borrowed& out) const {
  const Tensor& y = out.tensor;
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    const Tensor& x = inputs_[index];
    const bool in_place =
        in_place_ && index == 0 && x.data == y.data && x.type == y.type && x.shape.count() == y.shape.count();
    if (!in_place && begin_of(x) < end_of(y) && begin_of(y) < end_of(x)) return false;
  }
  return out.dense;
}

void* CudaArrays::output(const OutputSpec& spec, const py::object& out) {
  if (!out.is_none()) {
    const Borrowed given = borrow("out", out);
    const Tensor& tensor = given.tensor;
    if (tensor.type != spec.type) {
      fail<InvalidType>(op_, "out has type ", name_of(tensor.type), ", but it must be ", name_of(spec.type));
    }
    if (tensor.shape != spec.shape) fail(op_, "out has shape ", tensor.shape, ", but it must be ", spec.shape);
    if (can_write_directly(given)) {
      outputs_.push_back(out);
      return const_cast<void*>(tensor.data);
    }
    deferred_ = out;
  }
  return const_cast<void*>(borrow("a result", outputs_.emplace_back(empty(spec))).tensor.data);
}

void* CudaArrays::scratch(std::int64_t bytes) {
  return const_cast<void*>(borrow("scratch", empty({DType::kUInt8, {bytes}})).tensor.data);
}

std::vector<py::object> CudaArrays::results() {
  if (deferred_) {
    library_.attr("copy")(deferred_, outputs_[0]);
    outputs_[0] = deferred_;
  }
  return outputs_;
}

}  // namespace ortnorm::bindings
