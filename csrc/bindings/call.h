// One call from Python, whatever device its arrays are on.
#pragma once

#include <pybind11/pybind11.h>

#include <map>
#include <string>
#include <vector>

#include "core/error.h"
#include "ops/norm/plan.h"
#include "ops/pow/plan.h"

namespace ortnorm::bindings {

using Attributes = std::map<std::string, AttributeValue>;

// Validates the call into `plan`, and has `arrays` find memory for the results. For Pow the plan holds only the inputs,
// the shape and the type.
template <class Arrays>
Outputs plan_call(const Schema& schema, const std::vector<pybind11::object>& inputs, const Attributes& attributes,
                  const std::vector<std::size_t>& wanted, const pybind11::object& out, Arrays& arrays, NormPlan& plan) {
  if (schema.kind == Kind::kShape || wanted.empty() || wanted[0] != 0 ||
      (inputs.size() > schema.inputs.size() && !schema.variadic())) {
    fail(schema.name, "these are not inputs and outputs that it can run with");
  }
  plan.config = parse_config(schema, [&](const char* name) -> std::optional<AttributeValue> {
    const auto found = attributes.find(name);
    if (found == attributes.end()) return std::nullopt;
    return found->second;
  });
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Slot<In>& slot = schema.input(index);
    plan.in.slot(slot.role) = arrays.input(slot.name, inputs[index]);
  }
  if (schema.kind == Kind::kPow) {
    plan.shape = plan_pow(plan.in.x, plan.in.exponent);
    plan.y_type = plan.in.x.type;
  } else {
    plan_norm(plan);
  }
  Outputs outputs;
  for (const std::size_t index : wanted) {
    const Out role = schema.outputs.at(index).role;
    outputs[role] = arrays.output(plan.output(role), index == 0 ? out : pybind11::none());
  }
  return outputs;
}

inline void translate(std::exception_ptr error) {  // NOLINT(performance-unnecessary-value-param): pybind11's signature
  try {
    if (error) std::rethrow_exception(error);
  } catch (const InvalidType& invalid) {
    pybind11::set_error(PyExc_TypeError, invalid.what());
  }
}

}  // namespace ortnorm::bindings
