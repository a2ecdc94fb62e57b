// One call from Python, whatever device its arrays are on.
#pragma once

#include <pybind11/pybind11.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "registry.h"

namespace ortnorm::bindings {

using Attributes = std::map<std::string, AttributeValue>;

// `attributes` must outlive the node.
inline Node node_of(const Schema& schema, const Attributes& attributes) {
  return {schema, [&attributes](const char* name) -> std::optional<AttributeValue> {
            const auto found = attributes.find(name);
            if (found == attributes.end()) return std::nullopt;
            return found->second;
          }};
}

// Has `arrays` lend the inputs and find memory for the results. From start() on, it leaves the interpreter unlocked.
template <class Arrays>
class PythonCall : public Call {
 public:
  PythonCall(const Schema& schema, const std::vector<pybind11::object>& inputs, const std::vector<std::size_t>& wanted,
             const pybind11::object& out, Arrays& arrays)
      : Call(inputs.size(), wanted), schema_(schema), inputs_(inputs), out_(out), arrays_(arrays) {
    if (wanted.empty() || wanted[0] != 0 || (inputs.size() > schema.inputs.size() && !schema.variadic())) {
      fail(schema.name, "these are not inputs and outputs that it can run with");
    }
  }

  Tensor input(std::size_t index) override { return arrays_.input(schema_.input(index).name, inputs_[index]); }

  Integers input_sizes(std::size_t index) override {
    const Tensor tensor = input(index);
    if (!tensor) fail(schema_.name, schema_.input(index).name, " is missing, but it is required");
    return {tensor.shape.begin(), tensor.shape.end()};
  }

  void* output(std::size_t index, const OutputSpec& spec) override {
    return arrays_.output(spec, index == 0 ? out_ : pybind11::none());
  }

  void start() override { unlocked_.emplace(); }

 private:
  const Schema& schema_;
  const std::vector<pybind11::object>& inputs_;
  const pybind11::object& out_;
  Arrays& arrays_;
  std::optional<pybind11::gil_scoped_release> unlocked_;
};

inline void translate(std::exception_ptr error) {  // NOLINT(performance-unnecessary-value-param): pybind11's signature
  try {
    if (error) std::rethrow_exception(error);
  } catch (const InvalidType& invalid) {
    pybind11::set_error(PyExc_TypeError, invalid.what());
  }
}

}  // namespace ortnorm::bindings
