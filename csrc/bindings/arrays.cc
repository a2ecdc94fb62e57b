#include "bindings/arrays.h"

#include <string>

#include "core/error.h"

namespace py = pybind11;

namespace ortnorm::bindings {
namespace {

// Undefined for a type that no op takes.
DType type_of(const py::dtype& dtype) {
  const py::ssize_t size = dtype.itemsize();
  const auto by_size = [size](DType one, DType two, DType four, DType eight) {
    if (size <= 2) return size == 1 ? one : two;
    if (size == 4) return four;
    return size == 8 ? eight : DType::kUndefined;
  };
  if (dtype.kind() == 'i') return by_size(DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64);
  if (dtype.kind() == 'u') return by_size(DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64);
  if (dtype.kind() == 'b') return DType::kBool;
  const char code = dtype.char_();
  if (code == 'e' || code == 'f' || code == 'd') return by_size({}, DType::kFloat16, DType::kFloat32, DType::kFloat64);
  const bool bfloat16 = size == 2 && dtype.attr("type").attr("__name__").cast<std::string>() == "bfloat16";
  return bfloat16 ? DType::kBFloat16 : DType::kUndefined;
}

py::dtype dtype_of(DType type) {
  if (type == DType::kBFloat16) return py::dtype::from_args(py::module_::import("ml_dtypes").attr("bfloat16"));
  return py::dtype(name_of(type));
}

bool is_dense(const py::array& array) {
  const char order = array.dtype().byteorder();
  return (array.flags() & py::array::c_style) != 0 && (order == '=' || order == '|') &&
         reinterpret_cast<std::uintptr_t>(array.data()) % array.itemsize() == 0;
}

Dims shape_of(const char* op, const char* name, const py::array& array) {
  Dims shape = Dims::of_rank(op, name, array.ndim());
  std::copy_n(array.shape(), array.ndim(), shape.data());
  return shape;
}

bool overlap(const py::array& a, const py::array& b) {
  const auto a_begin = reinterpret_cast<std::uintptr_t>(a.data());
  const auto b_begin = reinterpret_cast<std::uintptr_t>(b.data());
  return a_begin < b_begin + b.nbytes() && b_begin < a_begin + a.nbytes();
}

}  // namespace

Tensor Arrays::input(const char* name, const py::object& value) {
  if (value.is_none()) return {};
  py::array array = py::array::ensure(value);
  if (!array)
    fail<InvalidType>(op_, name, " is a ", Py_TYPE(value.ptr())->tp_name, ", but it must convert to an array");
  const DType type = type_of(array.dtype());
  if (type == DType::kUndefined) {
    fail<InvalidType>(op_, name, " has type ", std::string(py::str(array.dtype())),
                      ", but it must be a number type that the op takes");
  }
  if (!is_dense(array)) array = array.attr("astype")(dtype_of(type), py::arg("order") = "C");
  inputs_.push_back(array);
  return {type, array.data(), shape_of(op_, name, array)};
}

// An op that works in place allows the result to be the first input exactly. None allows another overlap.
bool Arrays::can_write_directly(const py::array& out) const {
  if (!is_dense(out)) return false;
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    const py::array& input = inputs_[index];
    const bool in_place = in_place_ && index == 0 && input.data() == out.data() && input.nbytes() == out.nbytes() &&
                          input.size() == out.size();
    if (!in_place && overlap(input, out)) return false;
  }
  return true;
}

void* Arrays::output(const OutputSpec& spec, const py::object& out) {
  if (!out.is_none()) {
    if (!py::isinstance<py::array>(out)) {
      fail<InvalidType>(op_, "out is a ", Py_TYPE(out.ptr())->tp_name, ", but it must be a NumPy array");
    }
    const auto array = py::reinterpret_borrow<py::array>(out);
    if (type_of(array.dtype()) != spec.type) {
      fail<InvalidType>(op_, "out has type ", std::string(py::str(array.dtype())), ", but it must be ",
                        name_of(spec.type));
    }
    const Dims shape = shape_of(op_, "out", array);
    if (shape != spec.shape) fail(op_, "out has shape ", shape, ", but it must be ", spec.shape);
    if (!array.writeable()) fail(op_, "out is read-only, but it must be writable");
    if (can_write_directly(array)) return outputs_.emplace_back(array).mutable_data();
    deferred_ = out;
  }
  return outputs_.emplace_back(dtype_of(spec.type), std::vector<py::ssize_t>(spec.shape.begin(), spec.shape.end()))
      .mutable_data();
}

std::vector<py::array> Arrays::results() {
  if (deferred_) {
    deferred_[py::ellipsis()] = outputs_[0];
    outputs_[0] = py::reinterpret_borrow<py::array>(deferred_);
  }
  return outputs_;
}

}  // namespace ortnorm::bindings
