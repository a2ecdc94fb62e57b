#include "bindings/schemas.h"

#include <pybind11/stl.h>

#include <string>
#include <vector>

#include "bindings/call.h"
#include "ops/activation.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace ortnorm::bindings {
namespace {

py::list slots_of(const std::vector<Slot>& slots) {
  py::list all;
  for (const Slot& slot : slots) {
    all.append(py::dict("name"_a = slot.name, "optional"_a = slot.optional(),
                        "variadic"_a = slot.presence == Presence::kVariadic));
  }
  return all;
}

py::list schemas() {
  static constexpr const char* kTypeNames[] = {"INT", "FLOAT", "STRING", "INTS"};
  py::list all;
  for (const Operator& op : operators()) {
    const Schema& schema = op.schema;
    py::list attributes;
    for (const Attribute& attribute : schema.attributes) {
      attributes.append(py::dict("name"_a = attribute.name,
                                 "type"_a = kTypeNames[static_cast<int>(attribute.rule.type)],
                                 "default"_a = attribute.fallback, "required"_a = attribute.required));
    }
    all.append(py::dict("domain"_a = schema.domain(), "name"_a = schema.name, "family"_a = op.family,
                        "inputs"_a = slots_of(schema.inputs), "outputs"_a = slots_of(schema.outputs),
                        "attributes"_a = attributes));
  }
  return all;
}

// As the plugin would see it in a node.
AttributeValue value_of(const py::handle& value) {
  if (py::isinstance<py::bytes>(value)) return py::str(value.attr("decode")("utf-8", "replace")).cast<std::string>();
  py::detail::make_caster<AttributeValue> caster;
  if (!caster.load(value, false)) return Integers{};
  return py::detail::cast_op<AttributeValue>(caster);
}

py::dict attributes(const std::string& name, const std::map<std::string, py::object>& given,
                    const std::string& domain) {
  const Operator& op = find_operator(name, domain);
  Attributes values;
  for (const auto& [key, value] : given) values[key] = value_of(value);
  const Node node = node_of(op.schema, values);
  op.validate(node);
  py::dict canonical;
  for (const Attribute& attribute : op.schema.attributes) {
    canonical[attribute.name] = attribute.read(op.schema.name, node.attributes);
  }
  return canonical;
}

}  // namespace

void define_schemas(py::module_& module) {
  module.def("schemas", schemas);
  module.def("attributes", attributes, "op"_a, "given"_a, "domain"_a = kDomain);
  module.def("activations",
             [] { return std::vector<std::string>(std::begin(kActivationNames), std::end(kActivationNames)); });
}

}  // namespace ortnorm::bindings
